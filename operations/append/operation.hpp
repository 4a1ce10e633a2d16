// The keys of the kernel that writes new tokens, for `append` and for a step.
#pragma once

#include <cstdint>
#include <vector>

#include "kernel_templates/append/params.h"
#include "nereid/append.hpp"
#include "nereid/key.hpp"

namespace nereid {

using AppendParams = kernel::AppendParams<kernel::max_rope_pairs>;
using NewTokens = kernel::NewTokens<kernel::max_rope_pairs>;

/// What the kernel reads to place a token.
enum class Placing : std::uint8_t {
  given,       ///< Only its slot and its position.
  batch,       ///< Its sequence too.
  cache,       ///< Its sequence in a `CacheBatch`.
  whole_rows,  ///< The same, with no block table.
};

/// What is done to new tokens on their way into the cache.
struct TokenClass {
  /// `rotary_dim` is 0 if they are not rotated, and `q_heads` if q is left as it is.
  RopeShape rotary;
  bool q_norm = false;
  bool k_norm = false;
  Placing placing = Placing::given;
};

[[nodiscard]] inline RopeShape unrotated(const PagedShape& shape, Dtype dtype) {
  return {.dtype = dtype, .k_heads = shape.kv_heads, .head_dim = shape.head_dim};
}

/// The elements per access, for rows that allow 16 bytes.
[[nodiscard]] int widest_vector(const PagedShape& shape, const RopeShape& tokens);

/// A step that asks no more than `append` can do has its key, and so its kernel and its records.
[[nodiscard]] Key append_key(const PagedShape& shape, const TokenClass& tokens, int vector,
                             std::int64_t count);
[[nodiscard]] bool is_plain_append(const Key& key);
[[nodiscard]] TokenClass token_class_of(const Key& key);

/// Adds the keys for any alignment and any number of tokens.
void add_append_keys(std::vector<Key>& keys, const PagedShape& shape, const TokenClass& tokens,
                     const Limits& limits);

}  // namespace nereid
