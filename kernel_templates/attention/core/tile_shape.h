#pragma once

#include "kernel_templates/common/tile.h"

namespace nereid::kernel {

/// Only STRIDED kernels, which check each column, take head dims that this does not divide.
constexpr int plain_columns = 8;

/// An accumulator holds no more columns than this. Wider values are done in slices, each of which
/// computes the scores again.
constexpr int slice_columns(int value_dim) {
  return hw::min(hw::round_up(value_dim, plain_columns), 256);
}

/// The accumulator's width: whole fragments of the product for values of this element size.
constexpr int accumulator_columns(int value_dim, int element_bytes) {
  return hw::round_up(slice_columns(value_dim), element_bytes == 2 ? 16 : 32);
}

/// A thread's share of 16 rows of queries, as operands of mma.sync. Of f32 it also keeps the low
/// bits.
constexpr int query_words(int head_dim, int element_bytes) {
  return hw::round_up(head_dim, element_bytes == 1 ? 32 : 16) / 4 * (element_bytes == 4 ? 3 : 1);
}

/// The sizes that decide an attention kernel's use of shared memory.
struct TileShape {
  int head_dim;
  int value_dim;
  int element_bytes;  // Of keys and values.

  [[nodiscard]] constexpr int key_bytes(int rows) const {
    return tile_bytes(rows, head_dim * element_bytes);
  }
  [[nodiscard]] constexpr int value_bytes(int rows) const {
    return tile_bytes(rows, slice_columns(value_dim) * element_bytes);
  }
  [[nodiscard]] constexpr int out_columns() const {
    return accumulator_columns(value_dim, element_bytes);
  }
  [[nodiscard]] constexpr int partial_row_bytes() const { return 4 * (out_columns() + 8); }
  /// For a warp with this many blocks of 16 rows. It is 0 if the queries stay in registers, which
  /// those in f32 never do, since a loop indexes them.
  [[nodiscard]] constexpr int parked_query_bytes(int blocks) const {
    const int words = query_words(head_dim, element_bytes);
    const bool parked = element_bytes == 4 || blocks * (words + out_columns() / 2) > 112;
    return parked ? blocks * words * 4 * 32 : 0;
  }
};

}  // namespace nereid::kernel
