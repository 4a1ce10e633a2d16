// The operands of mma.sync, from each dtype.
//
// A product does not care in which order it meets the columns of q and k, so long as both agree.
// So a lane takes whichever columns it can load in one piece.
#pragma once

#include "kernel_templates/attention/core/shape.cuh"
#include "kernel_templates/common/dequantise.cuh"
#include "kernel_templates/common/warp.cuh"
#include "kernel_templates/hw/mma.cuh"

namespace nereid::kernel {

constexpr u32 tf32_bits = 0xffffe000;

/// The nearest TF32 value to a finite one.
NEREID_DEVICE u32 round_to_tf32(u32 bits) { return (bits + 0x1000) & tf32_bits; }

NEREID_DEVICE float difference(u32 bits, u32 part) {
  return hw::float_from_bits(bits) - hw::float_from_bits(part);
}

enum class Side : u8 { values, other };

/// A float32 operand of 16 columns, in `N` words.
///
/// TF32 takes the top 11 bits of each value. The rest is 2^-10 of it at most, so bf16 is precise
/// enough for the two products that involve it, and each of those costs half as much.
template <int N>
struct SplitOperand {
  u32 high[N];  // Two TF32 operands.
  u32 whole[N / 2];
  u32 low[N / 2];

  NEREID_DEVICE explicit SplitOperand(const u32* bits, Side side = Side::other) {
    // The assembler drops a mask of just TF32's bits, and then needs moves to pair the values'
    // words.
    const u32 mask = side == Side::values ? tf32_bits << 1 : tf32_bits;
    NEREID_UNROLL
    for (int i = 0; i < N; ++i) high[i] = bits[i] & mask;
    constexpr int rows = N / 4;
    NEREID_UNROLL
    for (int i = 0; i < N / 2; ++i) {
      const int first = i / rows * 2 * rows + i % rows;
      const int second = first + rows;
      const float pair[2] = {hw::float_from_bits(bits[first]), hw::float_from_bits(bits[second])};
      // Values may lie at float32's limit, which rounds to infinity.
      whole[i] = side == Side::values ? hw::pack_finite_bf16(pair[0], pair[1])
                                      : hw::pack<hw::bf16>(pair[0], pair[1]);
      low[i] = hw::pack<hw::bf16>(difference(bits[first], high[first]),
                                  difference(bits[second], high[second]));
    }
  }
};

/// d += a b^T to about 21 bits. The small terms go first, where the tensor cores' truncation of
/// each sum costs them least.
NEREID_DEVICE void split_mma(float* d, const SplitOperand<8>& a, const SplitOperand<4>& b) {
  hw::mma<hw::bf16>(d, a.low, b.whole);
  hw::mma<hw::bf16>(d, a.whole, b.low);
  hw::mma<hw::f32>(d, &a.high[0], &b.high[0]);
  hw::mma<hw::f32>(d, &a.high[4], &b.high[2]);
}

/// d += a b^T over 16 columns, as precisely as float32 would, at twice the cost of `split_mma`. It
/// takes `N` blocks of 8 keys together, which hides the latency of each one's products.
template <int N>
NEREID_DEVICE void precise_mma(float* d, const u32* a, const u32* b) {
  u32 a_parts[2][8];
  u32 b_parts[2][4 * N];
  const auto split = [](u32 bits, u32& low, u32& high) {
    high = round_to_tf32(bits);
    // The tensor cores drop one bit of it at most. Rounding would turn some NaNs into zero.
    low = hw::bits_of(difference(bits, high));
  };
  NEREID_UNROLL
  for (int i = 0; i < 8; ++i) split(a[i], a_parts[0][i], a_parts[1][i]);
  NEREID_UNROLL
  for (int i = 0; i < 4 * N; ++i) split(b[i], b_parts[0][i], b_parts[1][i]);
  float sums[4 * N] = {};
  NEREID_UNROLL
  for (int step = 0; step < 8 * N; ++step) {
    const int i = step / N;
    const int first = step % N * 4;
    hw::mma<hw::f32>(&sums[first], &a_parts[i / 4][i % 2 * 4],
                     &b_parts[i / 2 % 2][first + i % 2 * 2]);
  }
  NEREID_UNROLL
  for (int i = 0; i < 4 * N; ++i) d[i] += sums[i];
}

constexpr int query_word_count = query_words(HEAD_DIM, kv_bytes);
using QueryWords = hw::Vector<u32, 4>;

/// One operand: the given step along two rows of q, either of which may be null.
NEREID_DEVICE QueryWords load_query(const DTYPE* const (&rows)[2], i64 element_stride, int step) {
  QueryWords words = {};
  NEREID_UNROLL
  for (int word = 0; word < 4; ++word) {
    const int lane = lane_index() % 4;
    const int half = word / 2;
    int column = 16 * step + 8 * half + 2 * lane;
    if (kv_bytes == 1) column = 16 * step + 4 * lane + 2 * half;
    if (is_f32) column = 8 * step + 4 * half + lane;
    if (rows[word % 2] == nullptr || (HEAD_DIM % 32 != 0 && column >= HEAD_DIM)) continue;
    const DTYPE* at = rows[word % 2] + (STRIDED ? column * element_stride : column);
    if constexpr (is_f32 || (sizeof(DTYPE) == 2 && !STRIDED)) {
      words.at[word] = *reinterpret_cast<const u32*>(at);
    } else {
      const bool has_second = HEAD_DIM % 2 == 0 || column + 1 < HEAD_DIM;
      words.at[word] = hw::pack<Operand>(
          hw::widen(at[0]), has_second ? hw::widen(at[STRIDED ? element_stride : 1]) : 0);
    }
  }
  return words;
}

/// All of a lane's operands for two rows of q, into `slot(step)`. In f32, every 16 columns take
/// three steps: two of values, and one of their low bits, which would be costly to find for each
/// tile.
template <class Slot>
NEREID_DEVICE void load_queries(const DTYPE* const (&rows)[2], i64 element_stride, Slot slot) {
  NEREID_UNROLL
  for (int step = 0; step < query_word_count / 4; step += is_f32 ? 3 : 1) {
    if constexpr (is_f32) {
      const QueryWords words[2] = {load_query(rows, element_stride, step / 3 * 2),
                                   load_query(rows, element_stride, step / 3 * 2 + 1)};
      const SplitOperand<8> split(reinterpret_cast<const u32*>(words));
      slot(step) = words[0];
      slot(step + 1) = words[1];
      slot(step + 2) = {split.low[0], split.low[1], split.low[2], split.low[3]};
    } else {
      slot(step) = load_query(rows, element_stride, step);
    }
  }
}

}  // namespace nereid::kernel
