#pragma once

#include "kernel_templates/common/rows.h"

namespace nereid::kernel {

constexpr int max_rope_pairs = 256;
constexpr int max_position_axes = 4;
/// A cosine, a sine and a frequency.
constexpr int shared_bytes_per_pair = 2 * sizeof(float) + sizeof(u64);

/// [axes, batch, tokens] of i32 or i64. Strides count 32-bit words.
struct Positions {
  const u32* words;  // Null if tables have a row for each token.
  i64 axis_stride;
  i64 batch_stride;
  i64 token_stride;
  bool wide;
  u32 section_pairs[max_position_axes];
  bool sections_interleaved;
};

/// The caller's cos and sin, as [batch, rows, 1, pairs].
struct AngleTables {
  Rows cos;
  Rows sin;
  u32 rows;
};

/// Where the angles of a call come from. A kernel's parameters end with it, and it ends with the
/// frequencies, so that a launch copies only as many as the kernel has pairs.
template <int Pairs>
struct AngleParams {
  AngleTables tables;
  Positions positions;
  float cos_scale;                // The magnitude.
  float sin_scale;                // The same, but negative for the inverse.
  u64 turns_per_position[Pairs];  // In units of 2^-64.
};

template <int Pairs>
struct RopeParams {
  Rows q;      // [batch, tokens, Q_HEADS, HEAD_DIM]
  Rows k;      // [batch, tokens, K_HEADS, HEAD_DIM]
  Rows q_out;  // These two are read only if OUT_OF_PLACE.
  Rows k_out;
  u32 first_batch;
  AngleParams<Pairs> angles;
};

}  // namespace nereid::kernel
