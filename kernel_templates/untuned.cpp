#include "kernel_templates/untuned.hpp"

#include "kernel_templates/paged/params.h"
#include "kernel_templates/paged/plan.hpp"
#include "kernel_templates/paged/trial_parts.hpp"
#include "kernel_templates/pool/params.h"

namespace nereid {

jit::KernelSpec prefix_search_spec(const PagedShape& shape) {
  constexpr int warps = 8;
  return {.name = "nereid_prefixes",
          .path = "kernel_templates/paged/prefixes.cuh",
          .constants = {{"GROUP", shape.q_heads / shape.kv_heads},
                        {"PAGE_SIZE", shape.page_size},
                        {"RAGGED", 1},
                        {"NUM_WARPS", warps}},
          .threads = 32 * warps,
          .shared_bytes = kernel::prefix_shared_bytes,
          .starts_early = true};
}

jit::KernelSpec page_copy_spec(const PagedShape& shape) {
  const std::int64_t column_bytes =
      std::int64_t{shape.kv_heads} * shape.page_size * size_of(shape.kv_dtype);
  const std::int64_t key_bytes = column_bytes * shape.head_dim;
  const std::int64_t value_bytes = column_bytes * value_dim_of(shape);
  const int word = (key_bytes | value_bytes) % 16 == 0 ? 16 : 8;  // Head dims are multiples of 8.
  return {.name = "nereid_copy_pages",
          .path = "kernel_templates/pool/copy_pages.cuh",
          .constants = {{"WORD_BYTES", word},
                        {"KEY_WORDS", key_bytes / word},
                        {"VALUE_WORDS", value_bytes / word}},
          .threads = kernel::page_copy_threads};
}

std::vector<jit::KernelSpec> untuned_specs(const Workload& workload) {
  if (workload.op != "paged") return {};
  const PagedShape shape = paged_shape_of(workload);
  if (!shape.shared_prefixes) return {page_copy_spec(shape)};
  return {page_copy_spec(shape), prefix_search_spec(shape)};
}

}  // namespace nereid
