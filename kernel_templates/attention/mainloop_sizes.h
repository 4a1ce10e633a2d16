// The shared memory of the main loops, for the kernels and for the host.
#pragma once

#include "kernel_templates/attention/core/tile_shape.h"

namespace nereid::kernel {

/// GQA packing: a tile's rows run over this many heads of one KV head, then over tokens. So a tile
/// covers less of the causal diagonal, and a few queries fill it.
constexpr int gqa_packing(int group) {
  int heads = hw::min(group, 16);
  while (group % heads != 0) --heads;
  return heads;
}

/// For one KV head and one slice.
constexpr u32 query_tiles_of(int queries, int height, int group) {
  const int heads = gqa_packing(group);
  return ceil_div<u32>(queries, hw::max(height / heads, 1)) * (group / heads);
}

constexpr int hopper_tile_bytes(TileShape shape, int query_element_bytes, int height, int width,
                                int stages, int query_stages) {
  const int dequantised =
      (shape.element_bytes == 1 ? tile_bytes(width, 2 * shape.out_columns()) : 0) +
      (shape.element_bytes != query_element_bytes ? tile_bytes(width, 2 * shape.head_dim) : 0);
  return query_stages * tile_bytes(height, shape.head_dim * query_element_bytes) +
         stages * (shape.key_bytes(width) + shape.value_bytes(width) + dequantised);
}

/// Each row is held as two f16 parts and its size.
constexpr int f32_tile_bytes(TileShape shape, int height, int width, int stages) {
  const auto rows = [](int count, int columns) {
    return 2 * tile_bytes(count, 2 * columns) + 4 * count;
  };
  return rows(hw::round_up(height, 64), shape.head_dim) +
         stages * (rows(width, shape.head_dim) + rows(width, shape.out_columns()));
}

/// How many columns the f32 main loop sums at once, in a second accumulator.
constexpr int f32_sum_columns(TileShape shape) {
  return shape.out_columns() > 128 && shape.out_columns() % 64 == 0 ? 64 : shape.out_columns();
}

constexpr int mma_tile_bytes(TileShape shape, int height, int width, int stages, int warps) {
  return stages * (shape.key_bytes(width) + shape.value_bytes(width)) +
         warps * shape.parked_query_bytes(height / 16 / warps);
}

/// Room for a loop's barriers and the like, which come before its tiles.
constexpr int mainloop_control_bytes = 1024;

}  // namespace nereid::kernel
