// `Mainloop<Job>` is one of three. Warps below NUM_WARPS call `become_consumer` and then `consume`;
// any others, `become_producer` and then `produce`. Each run of the loop needs a `Control` of its
// own, which one thread has set up.
//
// Constants: USE_WGMMA.
#pragma once

#include "kernel_templates/attention/f32/mainloop.cuh"
#include "kernel_templates/attention/hopper/mainloop.cuh"
#include "kernel_templates/attention/mma/mainloop.cuh"

namespace nereid::kernel {

template <AttentionJob Job>
using Mainloop =
    hw::If<USE_WGMMA != 0, hw::If<is_f32, F32Mainloop<Job>, HopperMainloop<Job>>, MmaMainloop<Job>>;

}  // namespace nereid::kernel
