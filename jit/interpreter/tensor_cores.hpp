// The matrix instructions, each computed once for a whole warp.
#pragma once

#include <array>

#include "jit/interpreter/shared_memory.hpp"
#include "kernel_templates/hw/host/machine.h"

namespace nereid::jit::interpreter {

constexpr int warp_size = 32;

/// Each lane's operands.
template <class Operands>
using Lanes = std::array<Operands*, warp_size>;

struct MatrixLoad {
  std::uint32_t* matrices;
  std::uint32_t row_address;
  bool transposed;
};
void load_matrices(const Lanes<MatrixLoad>& lanes, const SharedMemory& shared);

struct WarpProduct {
  float* d;
  const std::uint32_t* a;
  const std::uint32_t* b;
  hw::host::Format format;
};
void multiply(const Lanes<WarpProduct>& lanes);

/// The 16 rows of a wgmma that belong to warp 0, 1, 2 or 3 of the warpgroup.
void multiply(const Lanes<hw::host::AsyncProduct>& lanes, int warp, const SharedMemory& shared);

}  // namespace nereid::jit::interpreter
