#include "operations/append/operation.hpp"

#include <algorithm>
#include <numeric>

#include "operations/built_in.hpp"
#include "operations/paged/plan.hpp"
#include "operations/rope/call.hpp"

namespace nereid {
namespace {

void specialise(Specialisation& spec, const Meta& meta) {
  require(meta.config.num_stages <= 1, "it has no pipeline, so num_stages can only be 1");
  const auto [rotary, q_norm, k_norm, placing] = token_class_of(meta.key);
  spec.path = "kernel_templates/append/append.cuh";
  spec.constants.insert({{"Q_NORM", 0},
                         {"K_NORM", 0},
                         {"READS_BATCH", flag(placing != Placing::given)},
                         {"CACHE_BATCH", flag(placing >= Placing::cache)},
                         {"RAGGED", 1},
                         {"APPEND_WARPS", meta.config.num_warps}});
  spec.shared_bytes = kernel::token_shared_bytes(rotary.rotary_dim, q_norm || k_norm,
                                                 rotary.head_dim, rotary.q_heads + rotary.k_heads);
}

}  // namespace

const JitKernel& append_kernel() {
  static const auto& made =
      built_in<AppendParams>({.name = "append", .heuristics = specialise, .trial = append_trial});
  return made;
}

int widest_vector(const PagedShape& shape, const RopeShape& tokens) {
  return std::min(widest_vector(tokens),
                  vector_width(tokens.dtype, std::gcd(shape.head_dim, value_dim_of(shape)), {}));
}

Key append_key(const PagedShape& shape, const TokenClass& tokens, int vector, std::int64_t count) {
  const bool whole_rows = tokens.placing == Placing::whole_rows;
  Key key = rotary_key(tokens.rotary,
                       {{"KV_DTYPE", shape.kv_dtype},
                        {"VALUE_DIM", value_dim_of(shape)},
                        {"PAGE_SIZE", whole_rows ? kernel::whole_row : shape.page_size},
                        {"VECTOR", vector}},
                       {"tokens", count});
  if (tokens.q_norm || tokens.k_norm || tokens.placing != Placing::given) {
    key.add_constants(Key::List{{"Q_NORM", flag(tokens.q_norm)},
                                {"K_NORM", flag(tokens.k_norm)},
                                {"PLACING", static_cast<int>(tokens.placing)}});
  }
  return key;
}

bool is_plain_append(const Key& key) {
  return std::ranges::count(key.constants(), "PLACING", &KernelConstant::name) == 0;
}

TokenClass token_class_of(const Key& key) {
  if (is_plain_append(key)) return {rope_shape_of(key)};
  return {rope_shape_of(key), key.number("Q_NORM") != 0, key.number("K_NORM") != 0,
          static_cast<Placing>(key.number("PLACING"))};
}

void add_append_keys(std::vector<Key>& keys, const PagedShape& shape, const TokenClass& tokens,
                     const Limits& limits) {
  std::ignore = class_of(shape);
  check_limits(limits);
  for (const auto count : buckets_up_to({limits.max_batch, limits.max_length})) {
    for (const int vector : {widest_vector(shape, tokens.rotary), 1})
      keys.push_back(append_key(shape, tokens, vector, count));
  }
}

}  // namespace nereid
