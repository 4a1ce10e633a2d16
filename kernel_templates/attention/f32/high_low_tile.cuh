// Splits float32 into a high and a low f16, which hold 22 bits between them. Of the four products
// of such parts, that of the low ones is too small to matter.
//
// f16 has little range, so each row is first scaled by a power of two.
#pragma once

#include "kernel_templates/attention/core/kv_tile.cuh"
#include "kernel_templates/common/warp_roles.cuh"

namespace nereid::kernel {

/// A row is scaled to this size, the greatest power of two that leaves room for rounding up.
constexpr float split_size = 0x1p14F;

/// The power of two at or below a row's top magnitude, within limits that keep `to_split` finite.
NEREID_DEVICE float size_of_row(float top) {
  return hw::float_from_bits(
      hw::min(hw::max(hw::bits_of(top) & 0x7f800000, 15U << 23), 254U << 23));
}

/// split_size / size
NEREID_DEVICE float to_split(float size) {
  return hw::float_from_bits(hw::bits_of(split_size) + hw::bits_of(1) - hw::bits_of(size));
}

/// What undoes both scales of a product, where one row has this size and the other a size of 1.
NEREID_DEVICE float from_product(float size) { return size * (1 / (split_size * split_size)); }

NEREID_DEVICE void split_pair(u32& high, u32& low, float first, float second) {
  high = hw::pack<hw::f16>(first, second);
  low = hw::pack<hw::f16>(first - hw::widen(hw::f16{static_cast<hw::u16>(high)}),
                          second - hw::widen(hw::f16{static_cast<hw::u16>(high >> 16)}));
}

/// A warpgroup fills it with float32 rows, and then splits them in place. Eight lanes see to each
/// row, and each splits only what it has copied.
template <int Height, int Columns>
class HighLowTile {
 public:
  /// Takes each `source(row)`, and notes its size.
  template <class Source>
  NEREID_DEVICE void fill(float (&sizes)[Height], int columns, i64 element_stride, Source source) {
    copy_tile<warpgroup_size, Height, Columns>(parts_[0], own_row() * 8 + lane_index() % 8, columns,
                                               element_stride, source);
    hw::commit_copies();
    hw::wait_for_copies<0>();
    split(sizes);
  }

  [[nodiscard]] NEREID_DEVICE hw::MatrixDescriptor high() const {
    return hw::MatrixDescriptor::at(hw::shared_address(this), Height * line_bytes);
  }
  [[nodiscard]] NEREID_DEVICE hw::MatrixDescriptor low() const { return high() + part_bytes; }

 private:
  static constexpr int part_bytes = tile_bytes(Height, 2 * Columns);
  static constexpr int lines = ceil_div(4 * Columns, line_bytes);

  /// A lane's part of a row.
  struct Share {
    hw::Vector<float, 4> chunks[lines];

    [[nodiscard]] NEREID_DEVICE float top() const {
      float tops[4] = {};
      NEREID_UNROLL
      for (int i = 0; i < 4 * lines; ++i)
        tops[i % 4] = i < 4 ? chunks[0].at[i] : larger(tops[i % 4], chunks[i / 4].at[i % 4]);
      return larger(larger(tops[0], tops[1]), larger(tops[2], tops[3]));
    }
  };

  NEREID_DEVICE void split(float (&sizes)[Height]) {
    // Several rows at once hide each other's exchanges.
    constexpr int together =
        hw::power_of_two_factor(Height / 16, lines <= 2 ? 4 : 8 / hw::round_up(lines, 4));
    NEREID_UNROLL
    for (int first = 0; first < Height; first += 16 * together) {
      Share shares[together];
      NEREID_UNROLL
      for (int i = 0; i < together; ++i) shares[i] = read(first + 16 * i);
      float tops[together];
      NEREID_UNROLL
      for (int i = 0; i < together; ++i) tops[i] = shares[i].top();
      NEREID_UNROLL
      for (int i = 0; i < 3 * together; ++i)
        tops[i % together] =
            hw::fmax(tops[i % together], from_neighbour(tops[i % together], 1 << i / together));
      hw::sync_warp();
      NEREID_UNROLL
      for (int i = 0; i < together; ++i) {
        write(first + 16 * i, shares[i], to_split(size_of_row(tops[i])));
        if (lane_index() % 8 == 0) sizes[first + 16 * i + own_row()] = size_of_row(tops[i]);
      }
    }
    hw::fence_async_proxy();
  }

  static NEREID_DEVICE float larger(float a, float b) { return hw::fmax(hw::fabs(a), hw::fabs(b)); }

  /// Of each 16. The rows of a half-warp are 4 apart, which puts their stores on different banks.
  static NEREID_DEVICE int own_row() {
    const int eighth = static_cast<int>(threadIdx.x % warpgroup_size / 8);
    return (eighth & 8) | (eighth & 1) << 2 | (eighth & 6) >> 1;
  }

  static NEREID_DEVICE bool has_chunk(int line) {
    return Columns % 32 == 0 || 32 * line + lane_index() % 8 * 4 < Columns;
  }

  /// The lane's four elements of `Bytes` each, in the 32 columns that begin at `column`.
  template <int Bytes>
  NEREID_DEVICE auto& elements(int first_row, int column, int part = 0) {
    const int within = column * Bytes % line_bytes;
    const u32 own =
        hw::swizzled(tile_offset(Height, own_row(), within + lane_index() % 8 * 4 * Bytes));
    u8* at =
        parts_[part] + hw::as_base(own) + tile_offset(Height, first_row, column * Bytes - within);
    return *reinterpret_cast<hw::Vector<hw::If<Bytes == 4, float, u32>, Bytes>*>(at);
  }

  [[nodiscard]] NEREID_DEVICE Share read(int first_row) {
    Share share = {};
    NEREID_UNROLL
    for (int line = 0; line < lines; ++line) {
      if (has_chunk(line)) share.chunks[line] = elements<4>(first_row, 32 * line);
    }
    return share;
  }

  NEREID_DEVICE void write(int first_row, const Share& share, float factor) {
    NEREID_UNROLL
    for (int line = 0; line < lines; ++line) {
      const float* values = share.chunks[line].at;
      hw::Vector<u32, 2> words[2];
      NEREID_UNROLL
      for (int i = 0; i < 2; ++i)
        split_pair(words[0].at[i], words[1].at[i], values[2 * i] * factor,
                   values[2 * i + 1] * factor);
      NEREID_UNROLL
      for (int part = 0; part < 2; ++part) elements<2>(first_row, 32 * line, part) = words[part];
    }
  }

  u8 parts_[2][part_bytes];
};

}  // namespace nereid::kernel
