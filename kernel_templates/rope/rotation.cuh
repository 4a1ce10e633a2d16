// The pairs that one thread holds of a head, and their rotation.
#pragma once

#include "kernel_templates/hw/math.cuh"
#include "kernel_templates/rows.h"

namespace nereid::kernel {

/// `Width` neighbouring elements, which move as one access.
template <class T, int Width, bool Packed = (Width > 1 && sizeof(T) < 4)>
struct Elements {
  hw::Vector<T, Width> values;

  [[nodiscard]] NEREID_DEVICE float get(u32 index) const { return hw::widen(values.at[index]); }
  NEREID_DEVICE void set(const float* exact) {
    NEREID_UNROLL
    for (u32 i = 0; i < Width; ++i) values.at[i] = hw::narrow<T>(exact[i]);
  }
};

/// Held as narrow values, they would be rounded one by one, and their stores would be split.
/// `get` and `set` are for 16-bit types.
template <class T, int Width>
struct Elements<T, Width, true> {
  hw::Vector<u32, Width * sizeof(T) / 4> words;

  [[nodiscard]] NEREID_DEVICE float get(u32 index) const {
    return hw::widen(T{static_cast<hw::u16>(words.at[index / 2] >> (index % 2 * 16))});
  }
  NEREID_DEVICE void set(const float* exact) {
    NEREID_UNROLL
    for (u32 i = 0; i < Width; i += 2) words.at[i / 2] = hw::pack<T>(exact[i], exact[i + 1]);
  }
};

/// As few accesses of `Width` elements as hold whole pairs, of a head with `HeadPairs` pairs.
template <class T, int Width, u32 HeadPairs, bool Interleaved>
struct RotaryPiece {
  static constexpr u32 parts = Interleaved && Width > 1 ? 1 : 2;
  static constexpr u32 pairs = parts * Width / 2;
  using Part = Elements<T, Width>;
  using Factors = hw::Vector<float, pairs>;

  /// In elements: where the piece that begins with a pair starts, and how far apart its parts are.
  static constexpr u32 start(u32 pair) { return Interleaved ? 2 * pair : pair; }
  static constexpr u32 gap = Interleaved ? 1 : HeadPairs;

  Part part[parts];

  /// The explicit fma gives the same bits whatever the config and the width.
  NEREID_DEVICE void rotate(const Factors cos, const Factors sin) {
    float turned[2 * pairs];
    NEREID_UNROLL
    for (u32 i = 0; i < pairs; ++i) {
      const u32 first = Interleaved ? 2 * i : i;
      const u32 second = Interleaved ? first + 1 : first + pairs;
      const float x = part[first / Width].get(first % Width);
      const float y = part[second / Width].get(second % Width);
      turned[first] = hw::fma(x, cos.at[i], -y * sin.at[i]);
      turned[second] = hw::fma(y, cos.at[i], x * sin.at[i]);
    }
    NEREID_UNROLL
    for (u32 i = 0; i < parts; ++i) part[i].set(turned + i * Width);
  }
};

}  // namespace nereid::kernel
