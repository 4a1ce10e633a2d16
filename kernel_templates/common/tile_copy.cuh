// Fills swizzled tiles.
//
// Constants: STRIDED (rows may be misaligned or not contiguous).
#pragma once

#include "kernel_templates/common/tile.h"
#include "kernel_templates/common/warp.cuh"
#include "kernel_templates/hw/memory.cuh"
#include "kernel_templates/hw/tma.cuh"

namespace nereid::kernel {

/// The first element of a row. An invalid row is never read, and arrives as zeros.
template <class T>
struct SourceRow {
  using Element = T;
  const T* data;
  bool valid;
};

template <int Columns, class T>
NEREID_DEVICE void prefetch_row(const T* row) {
  NEREID_UNROLL
  for (int column = 0; column < Columns; column += line_bytes / sizeof(T))
    hw::prefetch_to_l2(row + column);
}

/// `Threads` threads start the copy of `columns` elements from each `source(row)`, and fill up with
/// zeros to `Padded`. It takes the first `Height` rows. Strided ones are gathered at once, element
/// by element.
template <int Threads, int Width, int Padded, int Height = Width,
          hw::Reuse Policy = hw::Reuse::likely, class Source>
NEREID_DEVICE void copy_tile(u8* tile, int thread, int columns, i64 element_stride, Source source) {
  using T = decltype(source(0))::Element;
  constexpr int bytes = sizeof(T);
  constexpr int chunk = 16 / bytes;
  constexpr int line = line_bytes / bytes;
  NEREID_UNROLL
  for (int first_row = 0; first_row < Height; first_row += Threads / 8) {
    const int row = first_row + thread / 8;
    if (Height % (Threads / 8) != 0 && row >= Height) break;
    const SourceRow<T> from = source(row);
    const T* own = hw::as_base(from.data + thread % 8 * chunk);
    const u32 place = tile_offset(Width, thread / 8 + first_row % 8, thread % 8 * 16);
    const u32 own_address =
        hw::as_base(hw::swizzled(hw::as_base(hw::shared_address(tile) + place)));
    NEREID_UNROLL
    for (int first = 0; first < Padded; first += line) {
      const int column = first + thread % 8 * chunk;
      if (Padded % line != 0 && column >= Padded) break;
      const u32 offset = tile_offset(Width, first_row / 8 * 8, first * bytes);
      if constexpr (STRIDED) {
        hw::Vector<T, chunk> elements = {};
        NEREID_UNROLL
        for (int i = 0; i < chunk; ++i) {
          if (from.valid && column + i < columns)
            elements.at[i] = from.data[(column + i) * element_stride];
        }
        *reinterpret_cast<decltype(elements)*>(tile + hw::swizzled(place) + offset) = elements;
      } else {
        hw::copy_async<Policy>(own_address + offset, own + first,
                               from.valid && (first + line <= columns || column < columns));
      }
    }
  }
}

/// The same by one warp, for rows that lie far apart. Each lane finds some, and tells the eight
/// that copy each. All are found first, since a load would wait behind the copies before it.
template <int Width, int Padded, hw::Reuse Policy = hw::Reuse::likely, class Source>
NEREID_DEVICE void gather_tile(u8* tile, const Rows& rows, int first_column, int end_column,
                               Source source) {
  using T = decltype(source(0))::Element;
  constexpr int height = hw::min(Width, warp_size);
  SourceRow<T> found[ceil_div(Width, height)];
  NEREID_UNROLL
  for (int first = 0; first < Width; first += height)
    found[first / height] = source(first + lane_index() % height);
  NEREID_NO_UNROLL
  for (int first = 0; first < Width; first += height) {
    const SourceRow<T> own = found[0];
    NEREID_UNROLL
    for (int i = 1; i < ceil_div(Width, height); ++i) found[i - 1] = found[i];
    const T* own_start = own.data + first_column * (STRIDED ? rows.element_stride : 1);
    const u32 valid = hw::ballot(own.valid);
    copy_tile<warp_size, Width, Padded, height, Policy>(
        tile + first * line_bytes, lane_index(), end_column - first_column, rows.element_stride,
        [&](int row) { return SourceRow<T>{from_lane(own_start, row), (valid >> row & 1) != 0}; });
  }
}

/// Starts the TMA copies of one box from each slab, into a tile of `Height` rows.
template <int Height, int Columns, class T>
NEREID_DEVICE void load_slabs(const u8* to, const hw::TensorMap& map, const int (&index)[4],
                              hw::Mbarrier& full, hw::Reuse reuse) {
  NEREID_UNROLL
  for (int column = 0; column < Columns; column += line_bytes / sizeof(T)) {
    hw::tma_load(hw::shared_address(to) + tile_offset(Height, 0, column * int{sizeof(T)}), map,
                 {index[0], index[1], index[2], index[3] + column}, full, reuse);
  }
}

/// Asks L2 for the boxes that `load_slabs` would copy.
template <int Columns, class T>
NEREID_DEVICE void prefetch_slabs(const hw::TensorMap& map, const int (&index)[4]) {
  NEREID_UNROLL
  for (int column = 0; column < Columns; column += line_bytes / sizeof(T))
    hw::tma_prefetch(map, {index[0], index[1], index[2], index[3] + column});
}

/// A warp zeroes the rows of a tile that lie outside a range.
template <int Height, int RowBytes>
NEREID_DEVICE void clear_rows_outside(u8* tile, int begin, int end) {
  auto* chunks = reinterpret_cast<hw::Vector<u32, 4>*>(tile);
  NEREID_NO_UNROLL
  for (int row = (begin > 0 ? 0 : hw::max(end, 0)) + lane_index() / 8; row < Height;
       row += warp_size / 8) {
    if (row >= begin && row < end) continue;
    NEREID_UNROLL
    for (int line = 0; line < ceil_div(RowBytes, line_bytes); ++line)
      chunks[(line * Height + row) * 8 + lane_index() % 8] = {};
  }
  hw::fence_async_proxy();
  hw::sync_warp();
}

}  // namespace nereid::kernel
