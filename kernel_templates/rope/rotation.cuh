// The pairs that one thread holds of a head, and their rotation.
#pragma once

#include "kernel_templates/common/rows.h"
#include "kernel_templates/hw/math.cuh"

namespace nereid::kernel {

/// `Width` neighbouring elements, which move as one access.
template <class T, int Width, bool Packed = (Width > 1 && sizeof(T) < 4)>
struct Elements {
  hw::Vector<T, Width> values;

  [[nodiscard]] NEREID_DEVICE float get(u32 index) const { return hw::widen(values.at[index]); }
};

/// Held as narrow values, they would be rounded one by one, and their stores would be split.
/// `get` is for 16-bit types.
template <class T, int Width>
struct Elements<T, Width, true> {
  hw::Vector<u32, Width * sizeof(T) / 4> words;

  [[nodiscard]] NEREID_DEVICE float get(u32 index) const {
    return hw::widen(T{static_cast<hw::u16>(words.at[index / 2] >> (index % 2 * 16))});
  }
};

/// As few accesses of `Width` elements as hold whole pairs, of a head with `HeadPairs` pairs.
template <class T, int Width, u32 HeadPairs, bool Interleaved>
struct RotaryPiece {
  static constexpr u32 parts = Interleaved && Width > 1 ? 1 : 2;
  static constexpr u32 pairs = parts * Width / 2;
  using Part = Elements<T, Width>;
  using Factors = hw::Vector<float, pairs>;

  /// In elements: how far apart the pairs of a head start, and how far apart the parts are.
  static constexpr u32 pair_stride = Interleaved ? 2 : 1;
  static constexpr u32 gap = Interleaved ? 1 : HeadPairs;

  Part part[parts];

  /// The factors come by value, which makes their loads wide.
  NEREID_DEVICE void rotate(const Factors cos, const Factors sin) {
    if constexpr (Width == 1 || sizeof(T) == 4) {
      NEREID_UNROLL
      for (u32 i = 0; i < pairs; ++i) {
        T& first = part[0].values.at[parts == 1 ? 2 * i : i];
        T& second = part[parts - 1].values.at[parts == 1 ? 2 * i + 1 : i];
        float x = hw::widen(first);
        float y = hw::widen(second);
        hw::rotate(x, y, cos.at[i], sin.at[i]);
        first = hw::narrow<T>(x);
        second = hw::narrow<T>(y);
      }
    } else if constexpr (Interleaved) {
      NEREID_UNROLL
      for (u32 i = 0; i < pairs; ++i) {
        float x;
        float y;
        hw::unpack<T>(part[0].words.at[i], x, y);
        hw::rotate(x, y, cos.at[i], sin.at[i]);
        part[0].words.at[i] = hw::pack<T>(x, y);
      }
    } else {
      NEREID_UNROLL
      for (u32 i = 0; i < pairs / 2; ++i) {
        float x[2];
        float y[2];
        hw::unpack<T>(part[0].words.at[i], x[0], x[1]);
        hw::unpack<T>(part[1].words.at[i], y[0], y[1]);
        hw::rotate(x[0], y[0], cos.at[2 * i], sin.at[2 * i]);
        hw::rotate(x[1], y[1], cos.at[2 * i + 1], sin.at[2 * i + 1]);
        part[0].words.at[i] = hw::pack<T>(x[0], x[1]);
        part[1].words.at[i] = hw::pack<T>(y[0], y[1]);
      }
    }
  }
};

}  // namespace nereid::kernel
