#pragma once

#include "kernel_templates/attention/params.h"
#include "kernel_templates/paged/pool.h"

namespace nereid::kernel {

struct DecodeParams {
  hw::TensorMap k_map;  // [pages, PAGE_SIZE, kv_heads, HEAD_DIM], if USE_TMA.
  hw::TensorMap v_map;
  Pool pool;
  Rows q;                  // [sequences, 1, kv_heads * GROUP, HEAD_DIM]
  Rows out;                // Like q.
  Rows lse;                // [sequences, 1, kv_heads * GROUP] floats, or null.
  const int* block_table;  // [sequences, max_length / PAGE_SIZE]
  const int* lengths;      // [sequences]
  i64 table_stride;
  int sequences;
  int kv_heads;
  int max_length;
  ScoreParams score;

  void* partials;  // [blocks, 2] partial tiles.
  u32* arrivals;   // [blocks], all 0 between launches.
  PagedFaults* faults;
};

/// How many query heads of one KV head go through the tensor cores together.
constexpr int decode_height(int group) { return ceil_div(group, ceil_div(group, 16)); }

/// A tile of keys is fetched in pieces, none of which crosses a page.
constexpr int piece_tokens(int page_size, int width) {
  return hw::power_of_two_factor(page_size, width);
}

constexpr int partial_tile_bytes(TileShape shape, int group) {
  return ceil_div(decode_height(group) * (shape.out_columns() + 8 + 2), 4) * 16;
}

constexpr int decode_shared_bytes(TileShape shape, int group, int width, int warps, int stages) {
  constexpr int barrier_bytes = 8;
  constexpr int bookkeeping = 64;
  return warps * (stages * (shape.key_bytes(width) + shape.value_bytes(width) + barrier_bytes) +
                  partial_tile_bytes(shape, group) + shape.parked_query_bytes(1)) +
         bookkeeping;
}

}  // namespace nereid::kernel
