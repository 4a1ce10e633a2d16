// Fills a swizzled tile of keys or values without TMA.
#pragma once

#include "kernel_templates/attention/shape.cuh"
#include "kernel_templates/hw/memory.cuh"

namespace nereid::kernel {

/// Tiles of keys and values in shared memory, as the warp-wide products read them.
struct KeyValueTile {
  u8 keys[tile_shape.key_bytes(BLOCK_WIDTH)];
  u8 values[tile_shape.value_bytes(BLOCK_WIDTH)];
};

/// The first element of a row. An invalid row is never read, and arrives as zeros.
struct SourceRow {
  const KV_DTYPE* data;
  bool valid;
};

/// `Threads` threads start the copy of `columns` elements from each `source(row)`, and fill up with
/// zeros to `Padded`. Strided rows are gathered at once, element by element.
template <int Threads, int Padded, class Source>
NEREID_DEVICE void copy_tile(u8* tile, int thread, int columns, i64 element_stride, Source source) {
  constexpr int chunk = 16 / kv_bytes;
  constexpr int line = line_bytes / kv_bytes;
  NEREID_UNROLL
  for (int first_row = 0; first_row < BLOCK_WIDTH; first_row += Threads / 8) {
    const int row = first_row + thread / 8;
    if (BLOCK_WIDTH % (Threads / 8) != 0 && row >= BLOCK_WIDTH) break;
    const SourceRow from = source(row);
    NEREID_UNROLL
    for (int first = 0; first < Padded; first += line) {
      const int column = first + thread % 8 * chunk;
      if (Padded % line != 0 && column >= Padded) break;
      u8* to = tile +
               hw::swizzled(tile_offset(BLOCK_WIDTH, thread / 8, thread % 8 * 16) +
                            first_row % 8 * line_bytes) +
               tile_offset(BLOCK_WIDTH, first_row / 8 * 8, first * kv_bytes);
      if constexpr (STRIDED) {
        hw::Vector<KV_DTYPE, chunk> elements = {};
        NEREID_UNROLL
        for (int i = 0; i < chunk; ++i) {
          if (from.valid && column + i < columns)
            elements.at[i] = from.data[(column + i) * element_stride];
        }
        *reinterpret_cast<decltype(elements)*>(to) = elements;
      } else {
        hw::copy_async(hw::shared_address(to), from.data + column, from.valid && column < columns);
      }
    }
  }
}

/// `source(rows, token)` finds a token of the tile in a tensor of keys or values.
template <int Threads, class Source>
NEREID_DEVICE void copy_keys_and_values(KeyValueTile& tile, int thread, const Rows& k,
                                        const Rows& v, int slice, Source source) {
  constexpr int padded_keys = hw::round_up(HEAD_DIM, kv_bytes == 1 ? 32 : 16);
  copy_tile<Threads, padded_keys>(tile.keys, thread, HEAD_DIM, k.element_stride,
                                  [&](int row) { return source(k, row); });
  const int first_column = slices == 1 ? 0 : slice * slice_width;
  copy_tile<Threads, out_columns>(
      tile.values, thread, VALUE_DIM - first_column, v.element_stride, [&](int row) {
        const SourceRow from = source(v, row);
        return SourceRow{from.data + first_column * v.element_stride, from.valid};
      });
}

}  // namespace nereid::kernel
