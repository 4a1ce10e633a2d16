// The data of the probes in numbers.cuh.
#pragma once

#include "tests/kernels/probe.h"

namespace nereid::test {

struct ConversionData {
  static constexpr int patterns = 1 << 16;
  static constexpr int inputs = 4 * patterns;
  bool is_bf16;
  float upcast[patterns];
  float unpacked[patterns];
  float wide[inputs];
  hw::u16 narrowed[inputs];
  hw::u32 packed[inputs / 2];
};

/// Thread i takes the bytes i and 255 - i, and a byte selector.
struct ByteData {
  struct Thread {
    hw::u32 selector, permuted;
    float upcast, pair[2], quad[2], integers[2], bf16_integers[2];
  } of[256];
};

struct QuantisingData {
  static constexpr int count = 2048;
  float wide[count];
  hw::u8 e4m3[count];
  hw::u8 e4m3_in_software[count];  ///< As on chips before sm_89.
  hw::i8 i8[count];
};

struct FunctionData {
  static constexpr int count = 1024;
  struct Point {
    float x, y, z;
    float exp2, log2, reciprocal, rsqrt, sin, cos, tanh, fma, fmax, fabs, floor, next_pattern;
    float rotated[2];  ///< (x, z), with y for the cosine and 0.3 for the sine.
    hw::u32 finite_pair;
  } at[count];
};

}  // namespace nereid::test
