#include "operations/page_pool/page_copy.hpp"

#include "kernel_templates/page_pool/params.h"
#include "operations/paged/plan.hpp"
#include "operations/untuned.hpp"
#include "support/lasting.hpp"

namespace nereid {

const JitKernel& page_copy_kernel() {
  static const auto& copy = lasting<JitKernel>(KernelDefinition{
      .name = "nereid_copy_pages",
      .source = source_of("page_pool/copy_pages.cuh", "nereid_copy_pages"),
      .parameters = {{"params", struct_type<kernel::CopyPagesParams>()}},
      .configs = {{.num_warps = kernel::page_copy_threads / 32}},
  });
  return copy;
}

Key page_copy_key(const PagedShape& shape) {
  const std::int64_t column_bytes =
      std::int64_t{shape.kv_heads} * shape.page_size * size_of(shape.kv_dtype);
  const std::int64_t key_bytes = column_bytes * shape.head_dim;
  const std::int64_t value_bytes = column_bytes * value_dim_of(shape);
  const int word = (key_bytes | value_bytes) % 16 == 0 ? 16 : 8;  // Head dims are multiples of 8.
  return {
      {{"WORD_BYTES", word}, {"KEY_WORDS", key_bytes / word}, {"VALUE_WORDS", value_bytes / word}},
      {}};
}

}  // namespace nereid
