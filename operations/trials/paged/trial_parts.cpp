#include "operations/trials/paged/trial_parts.hpp"

#include <algorithm>
#include <numeric>
#include <random>

namespace nereid {

PagedShape paged_shape_of(const Workload& workload) {
  return {.dtype = workload.dtype,
          .q_heads = workload.q_heads,
          .kv_heads = workload.kv_heads,
          .head_dim = workload.head_dim,
          .page_size = workload.page_size,
          .kv_dtype = workload.kv_dtype,
          .value_dim = workload.value_width(),
          .shared_prefixes = workload.shared_prefix != 0 || workload.features.find_prefixes,
          .scale = workload.features.scale,
          .ragged = workload.features.packed || workload.features.tree ||
                    workload.query_tokens() != workload.batch(),
          .causal = workload.causal,
          .tree_mask = workload.features.tree,
          .batch_invariant = workload.features.batch_invariant,
          .scoring = scoring_shape(workload.features),
          .strided = workload.features.strided};
}

std::vector<double> shuffled_pages(std::int64_t count) {
  std::vector<double> pages(count);
  std::iota(pages.begin(), pages.end(), 0);
  std::ranges::shuffle(pages, std::mt19937_64(count));
  return pages;
}

}  // namespace nereid
