// Turns the codes of a chunk into tensor-core operands.
//
// Constants: DTYPE, and those of tile.cuh.
#pragma once

#include "kernel_templates/common/dequantise.cuh"
#include "kernel_templates/hw/pairs.cuh"
#include "kernel_templates/linear/tile.cuh"

namespace nereid::kernel {

/// A lane's codes of one chunk.
struct Codes {
  hw::Vector<u32, 4> halves[2];

  NEREID_DEVICE void load(const u8* chunk) {
    constexpr int offset = tile.format.codes_offset();
    const auto* own = reinterpret_cast<const hw::Vector<u32, 4>*>(chunk + offset) + lane_index();
    halves[0] = own[0];
    halves[1] = own[warp_size];
  }
};

/// The scales and zero points of a lane's two outputs, in one group.
///
/// A code that is put into the mantissa of a power of two adds its value to it. The zero point is
/// put there too, so one subtraction gives their difference, exactly.
class Group {
 public:
  NEREID_DEVICE void load(const u8* chunk, int group, u32 zero_offset) {
    const u32 column = group * strip_columns + threadIdx.x % warp_size / 4 * 2;
    scales_ = *reinterpret_cast<const u32*>(chunk + 2 * column);
    u32 stored = 0;
    if constexpr (HAS_ZEROS) {
      constexpr int offset = tile.format.zeros_offset();
      stored =
          reinterpret_cast<const u32*>(chunk + offset)[column * BITS / 32] >> column * BITS % 32;
    }
    NEREID_UNROLL
    for (int row = 0; row < 2; ++row) {
      const u32 zero = (stored >> row * BITS & code_mask) + zero_offset;
      zeros_[row] = power_of_two(row) + zero * (both_halves << place(row));
    }
  }

  NEREID_DEVICE float scale(int row) const {
    return hw::widen(hw::f16{static_cast<hw::u16>(scales_ >> 16 * row)});
  }

  /// The four registers of one step: the weights if `Scaled`, and else the codes less the zeros.
  template <bool Scaled>
  NEREID_DEVICE void dequantise(u32* operand, const Codes& codes, int step) const {
    constexpr int pairs_per_word = tile.format.pairs_per_word();
    NEREID_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int row = i % 2;
      const int word = (4 * step + i) / pairs_per_word;
      const int shift = (4 * step + i) % pairs_per_word * BITS - place(row);
      const u32 biased = hw::mask_and_set(codes.halves[word / 4].at[word % 4] >> shift,
                                          code_mask * both_halves << place(row), power_of_two(row));
      u32 pair = hw::subtract_pairs<Exact>(biased, zeros_[row]);
      if constexpr (!hw::is_same<Exact, DTYPE>) pair = from_f16_pair<DTYPE>(pair);
      operand[i] = Scaled ? hw::multiply_pairs<DTYPE>(pair, scale_pair(row)) : pair;
    }
  }

 private:
  using Exact = hw::If<BITS == 8, hw::f16, DTYPE>;  // bf16's mantissa has no room for 8 bits.
  static constexpr int mantissa_bits = hw::is_same<Exact, hw::f16> ? 10 : 7;
  static constexpr int exponent_bias = hw::is_same<Exact, hw::f16> ? 15 : 127;
  static constexpr u32 both_halves = 0x10001;
  static constexpr u32 code_mask = (1 << BITS) - 1;

  /// If the mantissa has room, the second output's code stays above the first's. That saves a
  /// shift.
  static constexpr int place(int row) { return 2 * BITS <= mantissa_bits ? row * BITS : 0; }

  static constexpr u32 power_of_two(int row) {
    return both_halves * (exponent_bias + mantissa_bits - place(row)) << mantissa_bits;
  }

  NEREID_DEVICE u32 scale_pair(int row) const {
    return hw::permute_bytes(from_f16_pair<DTYPE>(scales_), 0, row == 0 ? 0x1010 : 0x3232);
  }

  u32 scales_;
  u32 zeros_[2];
};

}  // namespace nereid::kernel
