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
  hw::u32 a[32][4];
  hw::u32 b[32][2];
  float d[32][4];
};

enum class Element : hw::u8 { f16, bf16, e4m3 };

struct WgmmaForm {
  Element element;
  bool a_in_registers;
  hw::Major b_major;
  int width;
};

constexpr WgmmaForm wgmma_forms[] = {
    {Element::f16, false, hw::Major::k, 16},  {Element::bf16, false, hw::Major::k, 176},
    {Element::f16, true, hw::Major::k, 256},  {Element::bf16, true, hw::Major::k, 48},
    {Element::f16, false, hw::Major::n, 128}, {Element::bf16, false, hw::Major::n, 64},
    {Element::f16, true, hw::Major::n, 80},   {Element::bf16, true, hw::Major::n, 256},
    {Element::e4m3, false, hw::Major::k, 96}, {Element::e4m3, true, hw::Major::k, 32}};

/// d[64 x width] = a[64 x depth] b[depth x width] in four steps, where the depth spans 128 bytes.
struct WgmmaData {
  static constexpr int slab_bytes = 64 * 128;

  /// As they lie in shared memory.
  struct Operands {
    hw::u8 a[64 * 128];
    hw::u8 b[256 * 128];
  } shared;
  hw::u32 a[128][16];
  float d[128][128];
  bool accumulate;
};

}  // namespace nereid::test
