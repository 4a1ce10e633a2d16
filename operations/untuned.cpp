#include "operations/untuned.hpp"

#include "kernel_templates/page_pool/params.h"
#include "operations/paged/plan.hpp"
#include "support/lasting.hpp"

namespace nereid {

Untuned page_copy(const PagedShape& shape) {
  static const auto& copy = lasting<JitKernel>(KernelDefinition{
      .name = "nereid_copy_pages",
      .parameters = {{"params", struct_type<kernel::CopyPagesParams>()}},
      .heuristics = [](Specialisation& spec,
                       const Meta&) { spec.path = "kernel_templates/page_pool/copy_pages.cuh"; },
      .configs = {{.num_warps = kernel::page_copy_threads / 32}},
  });
  const std::int64_t column_bytes =
      std::int64_t{shape.kv_heads} * shape.page_size * size_of(shape.kv_dtype);
  const std::int64_t key_bytes = column_bytes * shape.head_dim;
  const std::int64_t value_bytes = column_bytes * value_dim_of(shape);
  const int word = (key_bytes | value_bytes) % 16 == 0 ? 16 : 8;  // Head dims are multiples of 8.
  return {
      copy,
      {{{"WORD_BYTES", word}, {"KEY_WORDS", key_bytes / word}, {"VALUE_WORDS", value_bytes / word}},
       {}}};
}

Untuned prefix_search(const PagedShape& shape) {
  static const auto& search = lasting<JitKernel>(KernelDefinition{
      .name = "nereid_prefixes",
      .parameters = {{"params", struct_type<kernel::PrefixParams>()}},
      .heuristics =
          [](Specialisation& spec, const Meta&) {
            spec.path = "kernel_templates/paged/prefix/search.cuh";
            spec.constants.insert({{"RAGGED", 1}, {"CACHE_BATCH", 0}});
            spec.shared_bytes = kernel::prefix_shared_bytes;
          },
      .launch_pdl = true,
      .configs = {{.num_warps = 8}},
  });
  return {search,
          {{{"GROUP", shape.q_heads / shape.kv_heads}, {"PAGE_SIZE", shape.page_size}}, {}}};
}

}  // namespace nereid
