#pragma once

#include "kernel_templates/attention/core/tile_shape.h"

namespace nereid::kernel {

constexpr int most_cluster_blocks = 8;

/// Floats [batch, heads], or null. An axis that broadcasts has stride 0.
struct PerHead {
  const void* data;
  i64 batch_stride;
  i64 head_stride;

  template <class T = float>
  [[nodiscard]] constexpr T at(int batch, int head) const {
    return static_cast<const T*>(data)[batch * batch_stride + head * head_stride];
  }
};

/// The same, in the model's dtype or in f32.
struct AnyPerHead {
  enum class Type : u8 { f32, f16, bf16 };

  PerHead floats;
  Type type;
};

/// A tensor of up to four axes. One that broadcasts has stride 0 and the largest size.
struct AnyTensor {
  const void* data;
  i64 strides[4];
  int sizes[4];
};

constexpr int max_function_tensors = 4;

struct ScoreParams {
  float scale;
  float soft_cap;
  int window_left;
  int window_right;
  AnyPerHead slopes;
  AnyPerHead sinks;
  PerHead q_scales;
  PerHead k_scales;
  PerHead v_scales;
  AnyTensor bias;  // [batch, heads, queries, keys]
  AnyTensor mask;
  const u64* tree;  // [queries]
  AnyTensor function_tensors[max_function_tensors];
};

}  // namespace nereid::kernel
