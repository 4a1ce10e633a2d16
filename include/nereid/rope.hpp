// Rotary position embedding.
#pragma once

#include <cstddef>

#include "nereid/runtime.hpp"
#include "nereid/tensor.hpp"

namespace nereid {

/// The batch axis may be left out of all three tensors.
struct RopeArgs {
  Tensor q{};          ///< [batch, tokens, q_heads, head_dim], f16, bf16 or f32.
  Tensor k{};          ///< [batch, tokens, k_heads, head_dim]. Optional.
  Tensor positions{};  ///< [batch or 1, tokens], i32 or i64.
  double base = 10000;
  const Config* config = nullptr;
};

/// Turns elements (n, n + head_dim/2) of each head by `position * base^(-2n / head_dim)`, in place.
void rope(Runtime& runtime, const RopeArgs& args, Stream stream = nullptr);

[[nodiscard]] Choice choice_for(Runtime& runtime, const RopeArgs& args, Stream stream = nullptr);

struct RopeShape {
  Dtype dtype = Dtype::bf16;
  int q_heads = 0;
  int k_heads = 0;
  int head_dim = 0;
};

/// Loads every kernel that calls of this shape can need. Returns the workspace size, which is 0.
std::size_t prepare(Runtime& runtime, const RopeShape& shape, const Limits& limits = {},
                    Stream stream = nullptr);

}  // namespace nereid
