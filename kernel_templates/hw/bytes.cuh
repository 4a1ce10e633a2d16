// Conversions to and from the 8-bit types.
#pragma once

#include "kernel_templates/hw/math.cuh"
#include "kernel_templates/hw/rounding.h"

namespace nereid::hw {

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

/// Two e4m3 values, from the low half of `bytes`, as a pair of f16. It is exact.
NEREID_DEVICE u32 e4m3_pair_to_f16(u32 bytes) {
  u32 pair;
#if __CUDA_ARCH__ >= 890
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(static_cast<u16>(bytes)));
#else
  asm("mul.rn.f16x2 %0, %1, %2;"
      : "=r"(pair)
      : "r"(e4m3_pair_as_small_f16(__byte_perm(bytes, 0, 0x1404))), "r"(0x5c005c00));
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

}  // namespace nereid::hw
