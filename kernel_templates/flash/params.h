#pragma once

#include "kernel_templates/attention/core/params.h"

namespace nereid::kernel {

/// A packed batch counts as one sequence of all its tokens.
struct FlashParams {
  hw::TensorMap q_map;  // If USE_WGMMA, except in f32.
  hw::TensorMap k_map;
  hw::TensorMap v_map;
  Rows q;                  // [batch, queries, heads, HEAD_DIM]
  Rows k;                  // [batch, keys, heads / GROUP, HEAD_DIM]
  Rows v;                  // [batch, keys, heads / GROUP, VALUE_DIM]
  Rows out;                // [batch, queries, heads, VALUE_DIM]
  Rows lse;                // [batch, queries, heads] floats, or null.
  Integers query_offsets;  // [sequences + 1], if PACKED.
  Integers key_offsets;
  u32* tickets;  // A launch counter, or null.
  int sequences;
  int queries;
  int keys;
  int kv_heads;
  int key_splits;   // The blocks of a cluster. If more than 1, each cluster ends on one tile,
  u32 whole_tiles;  // after this many, which make full waves.
  ScoreParams score;
};

}  // namespace nereid::kernel
