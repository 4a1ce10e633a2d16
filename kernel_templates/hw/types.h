// The types that kernels and their launchers share.
#pragma once

namespace nereid::hw {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i8 = signed char;
using i32 = int;
using i64 = long long;
using f32 = float;
using boolean = u8;

struct f16 {
  u16 bits;
};

struct bf16 {
  u16 bits;
};

struct e4m3 {
  u8 bits;
};

constexpr float minus_infinity = __builtin_bit_cast(float, 0xff800000U);
constexpr float not_a_number = __builtin_bit_cast(float, 0x7fffffffU);
constexpr float ln_2 = 0.6931471805599453F;
constexpr float log2_e = 1.4426950408889634F;

/// Moves as one load or store, up to 16 bytes.
template <class T, int N>
struct alignas(sizeof(T) * N) Vector {
  T at[N];
};

/// A tensor as TMA sees it. Only the device that made it can read it.
struct alignas(128) TensorMap {
  u64 opaque[16];
};

/// How L2 should treat what a copy reads.
enum class Reuse : u64 { likely = 0x1000000000000000, none = 0x12F0000000000000 };

template <class A, class B>
constexpr bool is_same = false;
template <class A>
inline constexpr bool is_same<A, A> = true;

template <bool Which, class IfTrue, class IfFalse>
struct Either {
  using Type = IfTrue;
};
template <class IfTrue, class IfFalse>
struct Either<false, IfTrue, IfFalse> {
  using Type = IfFalse;
};
template <bool Which, class IfTrue, class IfFalse>
using If = Either<Which, IfTrue, IfFalse>::Type;

template <class T>
constexpr T min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
constexpr T max(T a, T b) {
  return a < b ? b : a;
}

template <class T>
constexpr T ceil_div(T count, T step) {
  return (count + step - 1) / step;
}

template <class T>
constexpr T round_up(T count, T step) {
  return ceil_div(count, step) * step;
}

/// The largest power of two that divides `count`, up to `limit`.
constexpr int power_of_two_factor(int count, int limit) { return min(count & -count, limit); }

/// Where the 128-byte swizzle moves a shared-memory address: the 16-byte chunks of each 128-byte
/// line are permuted by the line's number, so that a column of chunks covers all banks.
constexpr u32 swizzled(u32 address) { return address ^ ((address >> 3) & 0x70); }

}  // namespace nereid::hw
