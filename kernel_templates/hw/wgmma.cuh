// Asynchronous tensor-core products of a warpgroup: four warps, each with 16 of the 64 rows, held
// as in mma.cuh. sm_90a.
#pragma once

#include "kernel_templates/hw/matrix_descriptor.h"
#include "kernel_templates/hw/thread.cuh"

namespace nereid::hw {

/// Comes between a write to a register and the first product that uses it.
NEREID_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

/// Closes a group of products.
NEREID_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits for all groups but the newest `Pending`.
template <int Pending>
NEREID_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Keeps the compiler from moving uses of an accumulator across a fence or a wait.
template <int N>
NEREID_DEVICE void pin(float (&accumulator)[N]) {
  // NOLINTBEGIN(modernize-loop-convert): a range loop sends a wide accumulator to local memory.
  NEREID_UNROLL
  for (int i = 0; i < N; ++i) asm volatile("" : "+f"(accumulator[i])::"memory");
  // NOLINTEND(modernize-loop-convert)
}

template <int N>
NEREID_DEVICE void pin(u32 (&operands)[N]) {
  NEREID_UNROLL
  for (u32& operand : operands) asm volatile("" : "+r"(operand));
}

// PTX wants each of the N / 2 accumulator registers by name, for every width N.
// clang-format off
#define NEREID_EIGHT(i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3]), \
                        "+f"(d[(i) + 4]), "+f"(d[(i) + 5]), "+f"(d[(i) + 6]), "+f"(d[(i) + 7])
#define NEREID_OUTPUTS_16 NEREID_EIGHT(0)
#define NEREID_OUTPUTS_32 NEREID_OUTPUTS_16, NEREID_EIGHT(8)
#define NEREID_OUTPUTS_48 NEREID_OUTPUTS_32, NEREID_EIGHT(16)
#define NEREID_OUTPUTS_64 NEREID_OUTPUTS_48, NEREID_EIGHT(24)
#define NEREID_OUTPUTS_80 NEREID_OUTPUTS_64, NEREID_EIGHT(32)
#define NEREID_OUTPUTS_96 NEREID_OUTPUTS_80, NEREID_EIGHT(40)
#define NEREID_OUTPUTS_112 NEREID_OUTPUTS_96, NEREID_EIGHT(48)
#define NEREID_OUTPUTS_128 NEREID_OUTPUTS_112, NEREID_EIGHT(56)
#define NEREID_OUTPUTS_144 NEREID_OUTPUTS_128, NEREID_EIGHT(64)
#define NEREID_OUTPUTS_160 NEREID_OUTPUTS_144, NEREID_EIGHT(72)
#define NEREID_OUTPUTS_176 NEREID_OUTPUTS_160, NEREID_EIGHT(80)
#define NEREID_OUTPUTS_192 NEREID_OUTPUTS_176, NEREID_EIGHT(88)
#define NEREID_OUTPUTS_208 NEREID_OUTPUTS_192, NEREID_EIGHT(96)
#define NEREID_OUTPUTS_224 NEREID_OUTPUTS_208, NEREID_EIGHT(104)
#define NEREID_OUTPUTS_240 NEREID_OUTPUTS_224, NEREID_EIGHT(112)
#define NEREID_OUTPUTS_256 NEREID_OUTPUTS_240, NEREID_EIGHT(120)
#define NEREID_NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7"
#define NEREID_NAMES_32 NEREID_NAMES_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define NEREID_NAMES_48 NEREID_NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define NEREID_NAMES_64 NEREID_NAMES_48 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define NEREID_NAMES_80 NEREID_NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define NEREID_NAMES_96 NEREID_NAMES_80 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define NEREID_NAMES_112 NEREID_NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55"
#define NEREID_NAMES_128 NEREID_NAMES_112 ",%56,%57,%58,%59,%60,%61,%62,%63"
#define NEREID_NAMES_144 NEREID_NAMES_128 ",%64,%65,%66,%67,%68,%69,%70,%71"
#define NEREID_NAMES_160 NEREID_NAMES_144 ",%72,%73,%74,%75,%76,%77,%78,%79"
#define NEREID_NAMES_176 NEREID_NAMES_160 ",%80,%81,%82,%83,%84,%85,%86,%87"
#define NEREID_NAMES_192 NEREID_NAMES_176 ",%88,%89,%90,%91,%92,%93,%94,%95"
#define NEREID_NAMES_208 NEREID_NAMES_192 ",%96,%97,%98,%99,%100,%101,%102,%103"
#define NEREID_NAMES_224 NEREID_NAMES_208 ",%104,%105,%106,%107,%108,%109,%110,%111"
#define NEREID_NAMES_240 NEREID_NAMES_224 ",%112,%113,%114,%115,%116,%117,%118,%119"
#define NEREID_NAMES_256 NEREID_NAMES_240 ",%120,%121,%122,%123,%124,%125,%126,%127"

// Each width, and the numbers of the operands that follow its accumulator.
#define NEREID_WIDTHS(X) \
  X(16, 8, 9, 10, 11, 12, 13, 14) X(32, 16, 17, 18, 19, 20, 21, 22) \
  X(48, 24, 25, 26, 27, 28, 29, 30) X(64, 32, 33, 34, 35, 36, 37, 38) \
  X(80, 40, 41, 42, 43, 44, 45, 46) X(96, 48, 49, 50, 51, 52, 53, 54) \
  X(112, 56, 57, 58, 59, 60, 61, 62) X(128, 64, 65, 66, 67, 68, 69, 70) \
  X(144, 72, 73, 74, 75, 76, 77, 78) X(160, 80, 81, 82, 83, 84, 85, 86) \
  X(176, 88, 89, 90, 91, 92, 93, 94) X(192, 96, 97, 98, 99, 100, 101, 102) \
  X(208, 104, 105, 106, 107, 108, 109, 110) X(224, 112, 113, 114, 115, 116, 117, 118) \
  X(240, 120, 121, 122, 123, 124, 125, 126) X(256, 128, 129, 130, 131, 132, 133, 134)

#define NEREID_WGMMA(n, types, accumulate_, operands, ...)                                  \
  asm volatile("{ .reg .pred accumulate; setp.ne.b32 accumulate, %" #accumulate_ ", 0;\n"   \
               "wgmma.mma_async.sync.aligned.m64n" #n types                                 \
               " {" NEREID_NAMES_##n "}, " operands "; }"                                   \
               : NEREID_OUTPUTS_##n                                                         \
               : "r"(accumulate ? 1 : 0), "l"(b.bits()), "n"(static_cast<int>(B)), __VA_ARGS__)
#define NEREID_EACH_TYPE(n, accumulate_, operands, majors, ...)                             \
  if constexpr (2 * Count == (n) && is_same<T, f16>)                                        \
    NEREID_WGMMA(n, "k16.f32.f16.f16", accumulate_, operands majors, __VA_ARGS__);          \
  if constexpr (2 * Count == (n) && is_same<T, bf16>)                                       \
    NEREID_WGMMA(n, "k16.f32.bf16.bf16", accumulate_, operands majors, __VA_ARGS__);        \
  if constexpr (2 * Count == (n) && is_same<T, e4m3>)                                       \
    NEREID_WGMMA(n, "k32.f32.e4m3.e4m3", accumulate_, operands, __VA_ARGS__);
#define NEREID_FROM_SHARED(n, accumulate_, b_, major_, a_, ...)                             \
  NEREID_EACH_TYPE(n, accumulate_, "%" #a_ ", %" #b_ ", accumulate, 1, 1", ", 0, %" #major_, \
                   "l"(a.bits()))
#define NEREID_FROM_REGISTERS(n, accumulate_, b_, major_, a0, a1, a2, a3)                   \
  NEREID_EACH_TYPE(n, accumulate_,                                                          \
                   "{%" #a0 ",%" #a1 ",%" #a2 ",%" #a3 "}, %" #b_ ", accumulate, 1, 1",     \
                   ", %" #major_, "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))
// clang-format on

/// Starts d[64xN] = a[64xK] b[KxN], plus d if `accumulate`, with K spanning 32 bytes. `a` is
/// k-major, and so must an e4m3 `b` be.
template <class T, Major B, int Count>
NEREID_DEVICE void wgmma(float (&d)[Count], MatrixDescriptor a, MatrixDescriptor b,
                         bool accumulate) {
  static_assert(Count % 8 == 0 && Count <= 128 && (sizeof(T) == 2 || B == Major::k));
  NEREID_WIDTHS(NEREID_FROM_SHARED)
}

/// The same with `a` in four registers, which must keep their values until the wait.
template <class T, Major B, int Count>
NEREID_DEVICE void wgmma(float (&d)[Count], const u32* a, MatrixDescriptor b, bool accumulate) {
  static_assert(Count % 8 == 0 && Count <= 128 && (sizeof(T) == 2 || B == Major::k));
  NEREID_WIDTHS(NEREID_FROM_REGISTERS)
}

}  // namespace nereid::hw
