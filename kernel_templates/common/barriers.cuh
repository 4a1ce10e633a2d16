// The named barriers of a block. Barrier 0 is `hw::sync_block`'s.
#pragma once

#include "kernel_templates/hw/thread.cuh"

namespace nereid::kernel {

enum class Barrier : hw::u8 {
  warpgroup = 1,          // One for each of up to 4 consumer warpgroups.
  scheduled = warpgroup,  // In decoding, two for the warps that wait for the scheduler.
  append = 6,             // The warps that write a new token.
  key_tile = 7,           // One for each of up to 8 sets of decode warps that read the same pages.
  consumers = 15,         // All warps that compute, without the producers.
};

NEREID_DEVICE void sync_on(Barrier barrier, int index, int threads) {
  hw::barrier_sync(static_cast<int>(barrier) + index, threads);
}

NEREID_DEVICE void arrive_on(Barrier barrier, int index, int threads) {
  hw::barrier_arrive(static_cast<int>(barrier) + index, threads);
}

NEREID_DEVICE void sync_consumers() { sync_on(Barrier::consumers, 0, 32 * NUM_WARPS); }

}  // namespace nereid::kernel
