#pragma once

#include "kernel_templates/attention/tile.h"

namespace nereid::kernel {

struct FlashParams {
  hw::TensorMap q;  // [batch, queries, heads, HEAD_DIM]
  hw::TensorMap k;  // [batch, keys, heads / GROUP, HEAD_DIM]
  hw::TensorMap v;
  Rows out;  // Like q.
  Rows lse;  // [batch, queries, heads] floats, or null.
  int queries;
  int keys;
  float scale;  // Times log2(e).

  // The schedule. A pack is the heads that share a tile, and packs are counted across the batch.
  u32 packs_per_sequence;
  u32 packs;
  u32 packs_per_section;
  u32 tiles_per_pack;
};

/// A tile's rows run over this many heads of one KV head, then over tokens. That shortens the
/// stretch of the causal diagonal which a tile must cover.
constexpr int heads_per_pack(int group) { return hw::power_of_two_factor(group, 16); }

constexpr int flash_shared_bytes(int head_dim, int height, int width, int stages,
                                 int query_stages) {
  constexpr int bookkeeping = 1024;
  return query_stages * tile_bytes(height, head_dim) + 2 * stages * tile_bytes(width, head_dim) +
         bookkeeping;
}

}  // namespace nereid::kernel
