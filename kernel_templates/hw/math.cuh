// 16-bit conversions and the special-function unit.
#pragma once

#include "kernel_templates/hw/thread.cuh"

namespace nereid::hw {

NEREID_DEVICE float float_from_bits(u32 bits) { return __builtin_bit_cast(float, bits); }

NEREID_DEVICE u32 bits_of(float value) { return __builtin_bit_cast(u32, value); }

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

/// The reverse of `pack`. It is exact.
template <class T>
NEREID_DEVICE void unpack(u32 pair, float& first, float& second) {
  if constexpr (is_same<T, f16>) {
    asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2;\n"
        "cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
        : "=f"(first), "=f"(second)
        : "r"(pair));
  } else {
    asm("shl.b32 %0, %2, 16; and.b32 %1, %2, 0xffff0000;" : "=f"(first), "=f"(second) : "r"(pair));
  }
}

template <class T>
NEREID_DEVICE T narrow(float value) {
  if constexpr (is_same<T, f32>) {
    return value;
  } else {
    return {static_cast<u16>(pack<T>(value, 0))};
  }
}

NEREID_DEVICE float widen(f32 value) { return value; }

NEREID_DEVICE float widen(bf16 value) { return float_from_bits(u32{value.bits} << 16); }

NEREID_DEVICE float widen(f16 value) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
}

/// Rounds once, whatever the compiler would fuse.
NEREID_DEVICE float fma(float a, float b, float c) { return __fmaf_rn(a, b, c); }

/// Rotates the point (x, y). It always fuses the products with `cos`, so the bits never depend on
/// the code around it.
NEREID_DEVICE void rotate(float& x, float& y, float cos, float sin) {
  asm("{ .reg .f32 xs, ys; mul.rn.f32 ys, %1, %3; neg.f32 ys, ys; mul.rn.f32 xs, %0, %3;\n"
      "fma.rn.f32 %0, %0, %2, ys; fma.rn.f32 %1, %1, %2, xs; }"
      : "+f"(x), "+f"(y)
      : "f"(cos), "f"(sin));
}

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
NEREID_APPROXIMATE(rsqrt, "rsqrt")
NEREID_APPROXIMATE(sin, "sin")  // From -pi to pi.
NEREID_APPROXIMATE(cos, "cos")
#undef NEREID_APPROXIMATE

}  // namespace nereid::hw
