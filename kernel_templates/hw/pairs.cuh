// Arithmetic on two f16 or bf16 values in one word.
#pragma once

#include "kernel_templates/hw/thread.cuh"

namespace nereid::hw {

/// `(bits & mask) | set`. With two constants, the compiler would take two instructions.
NEREID_DEVICE u32 mask_and_set(u32 bits, u32 mask, u32 set) {
  u32 result;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(bits), "r"(mask), "r"(set));
  return result;
}

// Before sm_90, bf16 has only fma.

template <class T>
NEREID_DEVICE u32 subtract_pairs(u32 a, u32 b) {
  u32 pair;
  if constexpr (is_same<T, f16>) {
    asm("sub.rn.f16x2 %0, %1, %2;" : "=r"(pair) : "r"(a), "r"(b));
  } else {
    asm("fma.rn.bf16x2 %0, %2, %3, %1;" : "=r"(pair) : "r"(a), "r"(b), "r"(0xbf80bf80));
  }
  return pair;
}

template <class T>
NEREID_DEVICE u32 multiply_pairs(u32 a, u32 b) {
  u32 pair;
  if constexpr (is_same<T, f16>) {
    asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(pair) : "r"(a), "r"(b));
  } else {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(0x80008000));
  }
  return pair;
}

}  // namespace nereid::hw
