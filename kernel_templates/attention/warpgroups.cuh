// The roles in a Hopper tile loop. Some warpgroups feed shared memory, and each of the others takes
// 64 query rows through wgmma.
//
// Constants: NUM_WARPS (the consumers), CONSUMER_REGISTERS and FEEDER_REGISTERS.
#pragma once

#include "kernel_templates/hw/wgmma.cuh"
#include "kernel_templates/warp.cuh"

namespace nereid::kernel {

constexpr int warpgroup_size = 128;
constexpr int consumers = NUM_WARPS / 4;

/// Where in the tile one of a thread's two rows is.
NEREID_DEVICE int row_index(int warp, int row) { return 16 * warp + 8 * row + lane_index() / 4; }

template <int Feeders>
struct Warpgroups {
  static constexpr int threads = (consumers + Feeders) * warpgroup_size;

  static NEREID_DEVICE void become_consumer() {
    if constexpr (CONSUMER_REGISTERS != 0) hw::grow_registers<CONSUMER_REGISTERS>();
  }

  static NEREID_DEVICE void become_feeder() {
    if constexpr (FEEDER_REGISTERS != 0) hw::shrink_registers<FEEDER_REGISTERS>();
  }
};

}  // namespace nereid::kernel
