// How a tile lies in shared memory.
#pragma once

#include "kernel_templates/common/rows.h"

namespace nereid::kernel {

/// A tile is cut into slabs, each one 128-byte line wide, as TMA writes them.
constexpr int line_bytes = 128;
/// What one tensor-core product takes from a row.
constexpr int step_bytes = 32;

constexpr int tile_bytes(int rows, int row_bytes) {
  return rows * hw::round_up(row_bytes, line_bytes);
}

/// Where a byte of a row lies in a tile of `rows` rows, before the swizzle.
constexpr u32 tile_offset(int rows, int row, int byte) {
  return (byte / line_bytes * rows + row) * line_bytes + byte % line_bytes;
}

}  // namespace nereid::kernel
