// The 16-bit and 8-bit float formats on a CPU, rounding to nearest even as the GPU does.
#pragma once

#include "kernel_templates/hw/rounding.h"

namespace nereid::hw::host {

constexpr u32 bits_of(float value) { return __builtin_bit_cast(u32, value); }
constexpr float float_from_bits(u32 bits) { return __builtin_bit_cast(float, bits); }

constexpr float widen(f32 value) { return value; }
constexpr float widen(bf16 value) { return float_from_bits(u32{value.bits} << 16); }

constexpr float widen(f16 value) {
  const u32 sign = (value.bits & 0x8000U) << 16;
  const u32 magnitude = value.bits & 0x7fffU;
  if (magnitude < 0x400) {
    return float_from_bits(sign | bits_of(static_cast<float>(magnitude) * 0x1p-24F));
  }
  const u32 exponent_bias = magnitude >= 0x7c00 ? 255 - 31 : 127 - 15;
  return float_from_bits(sign | ((magnitude << 13) + (exponent_bias << 23)));
}

constexpr float widen(e4m3 value) {
  if ((value.bits & 0x7f) == 0x7f) return float_from_bits(0x7fffffff);
  return 256 * widen(f16{static_cast<u16>((value.bits & 0x80) << 8 | (value.bits & 0x7f) << 7)});
}

constexpr u32 f16_magnitude(float magnitude) {
  if (magnitude >= 65520.0F) return 0x7c00;
  // Floats near 0.5 are 2^-24 apart, as subnormal halves are, so the addition does the rounding.
  if (magnitude < 0x1p-14F) return bits_of(magnitude + 0.5F) - bits_of(0.5F);
  return shift_right_rounding(bits_of(magnitude) - ((127U - 15) << 23), 13);
}

template <class T>
constexpr T narrow(float value) {
  if constexpr (is_same<T, f32>) {
    return value;
  } else if constexpr (is_same<T, e4m3>) {
    return {static_cast<u8>(e4m3_bits(value))};
  } else {
    if (__builtin_isnan(value)) return {0x7fff};
    const u32 magnitude = bits_of(value) & 0x7fffffff;
    const u32 rounded = is_same<T, f16> ? f16_magnitude(float_from_bits(magnitude))
                                        : shift_right_rounding(magnitude, 16);
    return {static_cast<u16>(((bits_of(value) >> 16) & 0x8000) | rounded)};
  }
}

}  // namespace nereid::hw::host
