// Attention over contiguous keys and values.
#pragma once

#include <cstddef>
#include <optional>

#include "nereid/runtime.hpp"
#include "nereid/scoring.hpp"

namespace nereid {

/// A packed batch has offsets, and its tensors have no batch axis.
struct FlashArgs {
  Tensor q{};    ///< [batch, queries, q_heads, head_dim]: f16, bf16, f32 or e4m3.
  Tensor k{};    ///< [batch, keys, kv_heads, head_dim]. kv_heads divides q_heads.
  Tensor v{};    ///< [batch, keys, kv_heads, value_dim]
  Tensor out{};  ///< [batch, queries, q_heads, value_dim], in q's dtype; f16 or bf16 for e4m3.
  /// The natural log-sum-exp, f32: [batch, q_heads, queries], or packed [queries, q_heads].
  /// Optional.
  Tensor lse{};
  /// Query i sees keys up to `i + keys - queries`. One that sees none gives 0, and an lse of -inf.
  bool causal = false;
  std::optional<double> scale{};  ///< 1/sqrt(head_dim) unless given.
  Scoring scoring{};
  Scales scales{};
  /// [batch + 1], i32 or i64: where each sequence starts in q, then the end. Other rows get 0.
  Tensor query_offsets{};
  Tensor key_offsets{};  ///< The same for k and v.
  const Config* config = nullptr;
  /// A sequence's output has the same bits whatever else is in the batch.
  bool batch_invariant = false;
};

/// out = softmax(scale * q k^T) v
NEREID_API void flash_attention(Runtime& runtime, const FlashArgs& args, Stream stream = nullptr);

[[nodiscard]] NEREID_API Choice choice_for(Runtime& runtime, const FlashArgs& args,
                                           Stream stream = nullptr);

struct FlashShape {
  Dtype dtype = Dtype::bf16;
  int q_heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  bool causal = false;
  bool packed = false;
  int value_dim = 0;  ///< head_dim if 0.
  std::optional<double> scale{};
  Scoring scoring{};     ///< Only which features are on matters, and the bias's dtype.
  bool strided = false;  ///< Also for tensors whose rows are not contiguous and 16-byte aligned.
  bool batch_invariant = false;  ///< Also for calls with it.
};

/// Loads every kernel that calls of this shape can need. Returns the workspace size, which is 0.
NEREID_API std::size_t prepare(Runtime& runtime, const FlashShape& shape, const Limits& limits = {},
                               Stream stream = nullptr);

}  // namespace nereid
