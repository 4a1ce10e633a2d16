#include "operations/untuned.hpp"

#include <numeric>

#include <fmt/format.h>

#include "kernel_templates/page_pool/params.h"
#include "operations/paged/plan.hpp"
#include "support/lasting.hpp"

namespace nereid {
namespace {

/// Each of the pool's kernels has parameters of its own type.
template <class Params>
const JitKernel& pool_kernel(const char* name) {
  static const auto& defined = lasting<JitKernel>(KernelDefinition{
      .name = fmt::format("nereid_{}", name),
      .parameters = {{"params", struct_type<Params>()}},
      .heuristics =
          [name](Specialisation& spec, const Meta&) {
            spec.path = fmt::format("kernel_templates/page_pool/{}.cuh", name);
          },
      .configs = {{.num_warps = kernel::page_pool_threads / 32}},
  });
  return defined;
}

struct Words {
  std::int64_t bytes, keys, values;
};

/// So many rows of the keys and of the values, in the widest accesses that divide both.
Words words_in(const PagedShape& shape, std::int64_t rows) {
  const std::int64_t key_bytes = rows * shape.head_dim * size_of(shape.kv_dtype);
  const std::int64_t value_bytes = rows * value_dim_of(shape) * size_of(shape.kv_dtype);
  const std::int64_t bytes = std::gcd(std::gcd(key_bytes, value_bytes), 16);
  return {bytes, key_bytes / bytes, value_bytes / bytes};
}

}  // namespace

Untuned page_copy(const PagedShape& shape) {
  const auto [bytes, keys, values] =
      words_in(shape, std::int64_t{shape.kv_heads} * shape.page_size);
  return {pool_kernel<kernel::CopyPagesParams>("copy_pages"),
          {{{"WORD_BYTES", bytes}, {"KEY_WORDS", keys}, {"VALUE_WORDS", values}}, {}}};
}

Untuned token_move(const PagedShape& shape) {
  const auto [bytes, keys, values] = words_in(shape, 1);
  return {pool_kernel<kernel::MoveTokensParams>("move_tokens"),
          {{{"KV_HEADS", shape.kv_heads},
            {"PAGE_SIZE", shape.page_size},
            {"WORD_BYTES", bytes},
            {"KEY_WORDS", keys},
            {"VALUE_WORDS", values}},
           {}}};
}

Untuned step_writer(const PagedShape& shape) {
  return {pool_kernel<kernel::WriteStepParams>("write_step"),
          {{{"PAGE_SIZE", shape.page_size}}, {}}};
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
