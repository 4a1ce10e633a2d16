// TMA on plain runs of bytes, which needs no tensor map. sm_90 and later.
//
// Addresses and sizes are multiples of 16.
#pragma once

#include "kernel_templates/hw/tma.cuh"

namespace nereid::hw {

/// Starts a copy to shared memory, and counts its bytes on `barrier`.
NEREID_DEVICE void bulk_load(u32 shared, const void* global, u32 bytes, Mbarrier& barrier,
                             Reuse reuse = Reuse::likely) {
  asm volatile("cp.async.bulk" NEREID_TMA_TARGET
               ".global.mbarrier::complete_tx::bytes.L2::cache_hint"
               " [%0], [%1], %2, [%3], %4;" ::"r"(shared),
               "l"(global), "r"(bytes), "r"(shared_address(&barrier)), "l"(static_cast<u64>(reuse))
               : "memory");
}

}  // namespace nereid::hw
