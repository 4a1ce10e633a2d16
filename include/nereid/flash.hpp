// Attention over contiguous keys and values.
#pragma once

#include <cstddef>
#include <optional>

#include "nereid/runtime.hpp"
#include "nereid/tensor.hpp"

namespace nereid {

struct FlashArgs {
  Tensor q{};    ///< [batch, queries, q_heads, head_dim], f16 or bf16.
  Tensor k{};    ///< [batch, keys, kv_heads, head_dim]. kv_heads divides q_heads.
  Tensor v{};    ///< Like k.
  Tensor out{};  ///< Like q.
  Tensor lse{};  ///< [batch, q_heads, queries], f32: the natural log-sum-exp. Optional.
  /// Query i sees keys up to `i + keys - queries`. One that sees none gives 0, and an lse of -inf.
  bool causal = false;
  std::optional<double> scale{};  ///< 1/sqrt(head_dim) unless given.
  const Config* config = nullptr;
};

/// out = softmax(scale * q k^T) v
void flash_attention(Runtime& runtime, const FlashArgs& args, Stream stream = nullptr);

[[nodiscard]] Choice choice_for(Runtime& runtime, const FlashArgs& args, Stream stream = nullptr);

struct FlashShape {
  Dtype dtype = Dtype::bf16;
  int q_heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  bool causal = false;
};

/// Loads every kernel that calls of this shape can need. Returns the workspace size, which is 0.
std::size_t prepare(Runtime& runtime, const FlashShape& shape, const Limits& limits = {},
                    Stream stream = nullptr);

}  // namespace nereid
