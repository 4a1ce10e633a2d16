#include "kernel_templates/untuned.hpp"

#include "kernel_templates/paged/params.h"
#include "kernel_templates/paged/trial_parts.hpp"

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

std::vector<jit::KernelSpec> untuned_specs(const Workload& workload) {
  const PagedShape shape = paged_shape_of(workload);
  if (workload.op != "paged" || !shape.shared_prefixes) return {};
  return {prefix_search_spec(shape)};
}

}  // namespace nereid
