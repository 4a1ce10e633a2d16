// `TileLoop<Job>` is one of three. Warps below NUM_WARPS call `become_consumer` and then `consume`;
// any others, `become_feeder` and then `feed`. Each run of the loop needs a `Control` of its own,
// which one thread has set up.
//
// Constants: USE_WGMMA.
#pragma once

#include "kernel_templates/attention/hopper_loop.cuh"
#include "kernel_templates/attention/portable_loop.cuh"
#include "kernel_templates/attention/split_loop.cuh"

namespace nereid::kernel {

template <class Job>
using TileLoop =
    hw::If<USE_WGMMA != 0, hw::If<is_f32, SplitLoop<Job>, HopperLoop<Job>>, PortableLoop<Job>>;

}  // namespace nereid::kernel
