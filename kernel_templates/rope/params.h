#pragma once

#include "kernel_templates/rows.h"

namespace nereid::kernel {

constexpr int max_rope_pairs = 256;

/// The frequencies come last, so a launch copies only as many as the kernel has pairs.
template <int Pairs>
struct RopeParams {
  Rows q;             // [batch, tokens, Q_HEADS, HEAD_DIM]
  Rows k;             // [batch, tokens, K_HEADS, HEAD_DIM]
  Indices positions;  // [batch, tokens]
  u32 tokens;
  u64 turns_per_position[Pairs];  // In units of 2^-64.
};

}  // namespace nereid::kernel
