// Conversions and the special-function unit.
#pragma once

#include "kernel_templates/hw/rounding.h"
#include "kernel_templates/hw/thread.cuh"

namespace nereid::hw {

NEREID_DEVICE float float_from_bits(u32 bits) { return __uint_as_float(bits); }

NEREID_DEVICE u32 bits_of(float value) { return __float_as_uint(value); }

/// Rounds two values to a 16-bit type. `first` takes the low half.
template <class T>
NEREID_DEVICE u32 pack(float first, float second) {
  u32 pair;
  if constexpr (is_same<T, f16>) {
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  }
  return pair;
}

/// The same for bf16, but what would round to infinity takes the largest finite value.
NEREID_DEVICE u32 pack_finite_bf16(float first, float second) {
  u32 pair;
  asm("cvt.rn.satfinite.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  return pair;
}

template <class T>
NEREID_DEVICE T narrow(float value) {
  if constexpr (is_same<T, f32>) {
    return value;
  } else {
    return {static_cast<u16>(pack<T>(value, 0))};
  }
}

/// Rounds two values to e4m3 or i8, to nearest even and saturating. `first` takes the low byte.
/// NaN stays NaN in e4m3, and becomes 0 in i8.
template <class T>
NEREID_DEVICE u16 pack_bytes(float first, float second) {
  if constexpr (is_same<T, i8>) {
    u32 low;
    u32 high;
    asm("cvt.rni.sat.s8.f32 %0, %1;" : "=r"(low) : "f"(first));
    asm("cvt.rni.sat.s8.f32 %0, %1;" : "=r"(high) : "f"(second));
    return static_cast<u16>(__byte_perm(low, high, 0x40));
  } else {
#if __CUDA_ARCH__ >= 890
    u16 pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(first), "f"(second));
    return pair;
#else
    return static_cast<u16>(e4m3_bits(second) << 8 | e4m3_bits(first));
#endif
  }
}

NEREID_DEVICE float widen(f32 value) { return value; }

NEREID_DEVICE float widen(bf16 value) { return float_from_bits(u32{value.bits} << 16); }

NEREID_DEVICE float widen(f16 value) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
}

/// Two e4m3 values, from the low half of `bytes`, as a pair of f16. It is exact.
NEREID_DEVICE u32 e4m3_pair_to_f16(u32 bytes) {
  u32 pair;
#if __CUDA_ARCH__ >= 890
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(static_cast<u16>(bytes)));
#else
  // In the place of an f16's fields, the bits stand for 2^-8 of the value. Only NaN's carry on + 1.
  const u32 spread = __byte_perm(bytes, 0, 0x1404);
  const u32 magnitudes = (spread & 0x7f007f00) >> 1;
  const u32 nans = (magnitudes + 0x00800080) & 0x40004000;
  asm("mul.rn.f16x2 %0, %1, %2;"
      : "=r"(pair)
      : "r"((spread & 0x80008000) | magnitudes | nans), "r"(0x5c005c00));
#endif
  return pair;
}

/// The same for all four.
NEREID_DEVICE void e4m3_quad_to_f16(u32* pairs, u32 bytes) {
#if __CUDA_ARCH__ >= 890
  // Split here, the high half costs no shift.
  asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2;\n"
      "cvt.rn.f16x2.e4m3x2 %0, low; cvt.rn.f16x2.e4m3x2 %1, high; }"
      : "=r"(pairs[0]), "=r"(pairs[1])
      : "r"(bytes));
#else
  pairs[0] = e4m3_pair_to_f16(bytes);
  pairs[1] = e4m3_pair_to_f16(bytes >> 16);
#endif
}

/// The same for two i8 values.
NEREID_DEVICE u32 i8_pair_to_f16(u32 bytes) {
  // From 1024 on, halves are 1 apart, so a byte under 1024's exponent adds its unsigned value.
  u32 pair;
  asm("sub.rn.f16x2 %0, %1, %2;"
      : "=r"(pair)
      : "r"(__byte_perm(bytes, 0x64646464, 0x4140) ^ 0x00800080), "r"(0x64806480));
  return pair;
}

NEREID_DEVICE u32 i8_pair_to_bf16(u32 bytes) {
  // From 128 on, they are 1 apart. The sign bit turns the -128 that is added into -256.
  const u32 spread = __byte_perm(bytes, 0x43434343, 0x4140);
  u32 pair;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;"
      : "=r"(pair)
      : "r"(spread & 0xff80ff80), "r"(0xbf80bf80), "r"(spread & 0xff7fff7f));
  return pair;
}

NEREID_DEVICE float widen(e4m3 value) {
  return widen(f16{static_cast<u16>(e4m3_pair_to_f16(value.bits))});
}

/// Each hex digit of `selector` picks one of the eight bytes of `low` and `high`.
NEREID_DEVICE u32 permute_bytes(u32 low, u32 high, u32 selector) {
  return __byte_perm(low, high, selector);
}

/// Rounds once, whatever the compiler would fuse.
NEREID_DEVICE float fma(float a, float b, float c) { return __fmaf_rn(a, b, c); }

/// Ignores a NaN on one side.
NEREID_DEVICE float fmax(float a, float b) { return fmaxf(a, b); }

NEREID_DEVICE float floor(float value) { return floorf(value); }

NEREID_DEVICE float fabs(float value) { return fabsf(value); }

/// Good to 2^-11 of the result.
NEREID_DEVICE float rough_tanh(float value) {
  float result;
  asm("tanh.approx.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}

// These are good to about 2^-21, and flush subnormal numbers to zero.
#define NEREID_APPROXIMATE(name, instruction)                               \
  NEREID_DEVICE float name(float value) {                                   \
    float result;                                                           \
    asm(instruction ".approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value)); \
    return result;                                                          \
  }
NEREID_APPROXIMATE(exp2, "ex2")
NEREID_APPROXIMATE(log2, "lg2")
NEREID_APPROXIMATE(reciprocal, "rcp")
NEREID_APPROXIMATE(sin, "sin")  // From -pi to pi.
NEREID_APPROXIMATE(cos, "cos")
#undef NEREID_APPROXIMATE

}  // namespace nereid::hw
