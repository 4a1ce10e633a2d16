// Conversions without an instruction for them: on the host, and on older chips.
#pragma once

#include "kernel_templates/hw/types.h"

namespace nereid::hw {

constexpr u32 shift_right_rounding(u32 bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1)) >> count;
}

/// e4m3 has no infinity, so it saturates.
constexpr u32 e4m3_bits(float value) {
  const u32 bits = __builtin_bit_cast(u32, value);
  const u32 sign = bits >> 24 & 0x80;
  const u32 unsigned_bits = bits & 0x7fffffff;
  if (unsigned_bits > 0x7f800000) return 0x7f;
  const auto magnitude = __builtin_bit_cast(float, unsigned_bits);
  if (magnitude >= 448.0F) return sign | 0x7e;
  // Floats from 2^14 on are 2^-9 apart, as subnormal e4m3 values are, so the addition rounds.
  if (magnitude < 0x1p-6F) return sign | (__builtin_bit_cast(u32, magnitude + 0x1p14F) & 0xf);
  return sign | shift_right_rounding(unsigned_bits - ((127U - 7) << 23), 20);
}

/// Two e4m3 values, moved into the fields of a pair of f16, where they stand for 2^-8 as much. Each
/// is given in the high byte of its half.
constexpr u32 e4m3_pair_as_small_f16(u32 spread) {
  const u32 magnitudes = (spread & 0x7f007f00) >> 1;
  const u32 nans = (magnitudes + 0x00800080) & 0x40004000;  // Only NaN's bits carry so far.
  return (spread & 0x80008000) | magnitudes | nans;
}

}  // namespace nereid::hw
