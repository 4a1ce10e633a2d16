// The data of the probes in numbers.cuh.
#pragma once

#include "tests/kernels/probe.h"

namespace nereid::test {

struct ConversionData {
  static constexpr int patterns = 1 << 16;
  static constexpr int inputs = 4 * patterns;
  bool is_bf16;
  float widened[patterns];
  float wide[inputs];
  hw::u16 narrowed[inputs];
  hw::u32 packed[inputs / 2];
};

/// Thread i takes the e4m3 values i and 255 - i, and a byte selector.
struct ByteData {
  struct Thread {
    hw::u32 selector, permuted;
    float widened, pair[2];
  } of[256];
};

struct FunctionData {
  static constexpr int count = 1024;
  struct Point {
    float x, y, z;
    float exp2, log2, reciprocal, sin, cos, tanh, fma, fmax, fabs, next_pattern;
  } at[count];
};

}  // namespace nereid::test
