// A grid's place in its stream, and a block's in the grid.
#pragma once

#include "kernel_templates/common/rows.h"
#include "kernel_templates/hw/thread.cuh"

namespace nereid::kernel {

/// Waits, and only then releases the next grid. That may then assume, as after any ordinary
/// kernel, that all before this one has finished.
NEREID_DEVICE void follow_prior_grid() {
  hw::wait_for_prior_grid();
  hw::release_next_grid();
}

NEREID_DEVICE u32 block_count() { return gridDim.x * gridDim.y * gridDim.z; }

NEREID_DEVICE u32 block_number() {
  return blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
}

}  // namespace nereid::kernel
