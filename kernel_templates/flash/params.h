#pragma once

#include "kernel_templates/attention/params.h"

namespace nereid::kernel {

/// A packed batch counts as one sequence of all its tokens.
struct FlashParams {
  hw::TensorMap q_map;  // If USE_WGMMA.
  hw::TensorMap k_map;
  hw::TensorMap v_map;
  Rows q;                    // [batch, queries, heads, HEAD_DIM]
  Rows k;                    // [batch, keys, heads / GROUP, HEAD_DIM]
  Rows v;                    // [batch, keys, heads / GROUP, VALUE_DIM]
  Rows out;                  // [batch, queries, heads, VALUE_DIM]
  Rows lse;                  // [batch, queries, heads] floats, or null.
  const int* query_offsets;  // [sequences + 1], if PACKED.
  const int* key_offsets;
  u32* tickets;  // A launch counter, or null.
  int sequences;
  int queries;
  int keys;
  int kv_heads;
  ScoreParams score;
};

/// A tile's rows run over this many heads of one KV head, then over tokens. That shortens the
/// stretch of the causal diagonal which a tile must cover.
constexpr int heads_per_pack(int group) { return hw::power_of_two_factor(group, 16); }

constexpr int hopper_shared_bytes(TileShape shape, int height, int width, int stages,
                                  int query_stages) {
  constexpr int bookkeeping = 1024;
  const int widened = shape.element_bytes == 1 ? tile_bytes(width, 2 * shape.out_columns()) : 0;
  return query_stages * shape.key_bytes(height) +
         stages * (shape.key_bytes(width) + shape.value_bytes(width) + widened) + bookkeeping;
}

constexpr int portable_shared_bytes(TileShape shape, int height, int width, int stages, int warps) {
  constexpr int bookkeeping = 16;
  return stages * (shape.key_bytes(width) + shape.value_bytes(width)) +
         warps * shape.parked_query_bytes(height / 16 / warps) + bookkeeping;
}

}  // namespace nereid::kernel
