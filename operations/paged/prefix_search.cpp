#include "operations/paged/prefix_search.hpp"

#include "kernel_templates/paged/params.h"
#include "operations/untuned.hpp"
#include "support/lasting.hpp"

namespace nereid {

const JitKernel& prefix_search_kernel() {
  static const auto& search = lasting<JitKernel>(KernelDefinition{
      .name = "nereid_prefixes",
      .source = source_of("paged/prefix/search.cuh", "nereid_prefixes"),
      .parameters = {{"params", struct_type<kernel::PrefixParams>()}},
      .heuristics = [](Specialisation& spec,
                       const Meta&) { spec.shared_bytes = kernel::prefix_shared_bytes; },
      .launch_pdl = true,
      .configs = {{.num_warps = 8}},
  });
  return search;
}

Key prefix_search_key(const PagedShape& shape) {
  return {{{"GROUP", shape.q_heads / shape.kv_heads},
           {"PAGE_SIZE", shape.page_size},
           {"RAGGED", 1},
           {"CACHE_BATCH", 0}},
          {}};
}

void load_prefix_search(Runtime& runtime, const PagedShape& shape, Stream stream) {
  if (shape.shared_prefixes)
    load(prefix_search_kernel(), runtime, prefix_search_key(shape), stream);
}

}  // namespace nereid
