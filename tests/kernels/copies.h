// The data of the probes that copy to shared memory.
#pragma once

#include "tests/kernels/probe.h"

namespace nereid::test {

/// Two groups of one chunk for each lane. The lanes in `invalid` ask for zeros.
struct SmallCopyData {
  using Chunk = hw::Vector<hw::u32, 4>;
  Chunk source[2][32];
  Chunk arrived[2][32];
  hw::u32 invalid;
  bool reads_too_early;
};

struct BoxCopyData {
  static constexpr int lines = 16;
  alignas(16) hw::u8 source[8192];
  hw::u8 arrived[lines * 128];
  int index[4];
  bool reads_too_early;
};

}  // namespace nereid::test
