// Counts blocks through all three axes of a grid.
#pragma once

#include "kernel_templates/hw/thread.cuh"
#include "kernel_templates/rows.h"

namespace nereid::kernel {

NEREID_DEVICE u32 block_count() { return gridDim.x * gridDim.y * gridDim.z; }

NEREID_DEVICE u32 block_number() {
  return blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
}

}  // namespace nereid::kernel
