// The data of the probes of the tensor cores.
#pragma once

#include "kernel_templates/hw/matrix_descriptor.h"
#include "tests/kernels/probe.h"

namespace nereid::test {

struct MatrixLoadData {
  hw::Vector<hw::u16, 8> rows[32];
  hw::u32 row_of_lane[32];
  hw::u32 plain[32][4];
  hw::u32 transposed[32][4];
};

struct WarpProductData {
  bool is_bf16;
  hw::u16 a[32][8];
  hw::u16 b[32][4];
  float d[32][4];
};

struct WgmmaForm {
  bool is_bf16;
  bool a_in_registers;
  hw::Major b_major;
  int width;
};

constexpr WgmmaForm wgmma_forms[] = {
    {false, false, hw::Major::k, 16},  {true, false, hw::Major::k, 176},
    {false, true, hw::Major::k, 256},  {true, true, hw::Major::k, 48},
    {false, false, hw::Major::n, 128}, {true, false, hw::Major::n, 64},
    {false, true, hw::Major::n, 80},   {true, true, hw::Major::n, 256}};

/// d[64 x width] = a[64 x 64] b[64 x width], in four steps.
struct WgmmaData {
  static constexpr int depth = 64;
  static constexpr int slab_bytes = depth * 128;

  /// As they lie in shared memory.
  struct Operands {
    hw::u16 a[64 * depth];
    hw::u16 b[256 * depth];
  } shared;
  hw::u16 a[128][depth / 2];
  float d[128][128];
  bool accumulate;
};

/// The register that holds two neighbouring values.
constexpr hw::u32 pair_at(const hw::u16* values, int index) {
  return hw::u32{values[2 * index + 1]} << 16 | values[2 * index];
}

}  // namespace nereid::test
