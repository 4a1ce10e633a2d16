// The roles in a Hopper main loop. Producer warpgroups fill shared memory, and each consumer
// warpgroup takes 64 rows through wgmma.
//
// Constants: NUM_WARPS (the consumers), CONSUMER_REGISTERS and PRODUCER_REGISTERS.
#pragma once

#include "kernel_templates/common/barriers.cuh"
#include "kernel_templates/common/warp.cuh"
#include "kernel_templates/hw/wgmma.cuh"

namespace nereid::kernel {

constexpr int warpgroup_size = 128;
constexpr int consumers = NUM_WARPS / 4;

/// Where in the tile one of a thread's two rows is.
NEREID_DEVICE int row_index(int warp, int row) { return 16 * warp + 8 * row + lane_index() / 4; }

template <int Producers>
struct WarpRoles {
  static constexpr int threads = (consumers + Producers) * warpgroup_size;

  static NEREID_DEVICE void become_consumer() {
    if constexpr (CONSUMER_REGISTERS != 0) hw::grow_registers<CONSUMER_REGISTERS>();
  }

  static NEREID_DEVICE void become_producer() {
    if constexpr (PRODUCER_REGISTERS != 0) hw::shrink_registers<PRODUCER_REGISTERS>();
  }
};

}  // namespace nereid::kernel
