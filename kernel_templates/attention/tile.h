#pragma once

#include "kernel_templates/rows.h"

namespace nereid::kernel {

/// A tile in shared memory is cut into slabs, each one 128-byte line wide, as TMA writes them.
constexpr int line_bytes = 128;
constexpr int slab_columns = 64;

constexpr int tile_bytes(int rows, int columns) {
  return rows * ceil_div(columns, slab_columns) * line_bytes;
}

/// Where an element lies in a tile of `rows` rows, before the swizzle.
constexpr u32 tile_offset(int rows, int row, int column) {
  return (column / slab_columns * rows + row) * line_bytes + column % slab_columns * 2;
}

}  // namespace nereid::kernel
