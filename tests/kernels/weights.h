// The data of the probes of what dequantises and copies weights.
#pragma once

#include "tests/kernels/probe.h"

namespace nereid::test {

struct PairData {
  hw::u32 a[2];  // In f16, and in bf16.
  hw::u32 b[2];
  hw::u32 differences[2];
  hw::u32 products[2];
  hw::u32 masked;
};

struct BulkCopyData {
  alignas(16) hw::u32 source[32];
  hw::u32 arrived[32];
};

}  // namespace nereid::test
