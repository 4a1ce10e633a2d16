// Merges the parts of the prefill tiles that were split. Their blocks share in it, since one
// would take several microseconds to read a tile's parts.
#pragma once

#include "kernel_templates/paged/prefill/job.cuh"

namespace nereid::kernel {

/// The consumers call it, once the block has found no rank left. Each part is then with a block
/// that is running, so the wait cannot hang.
NEREID_DEVICE void merge_split_tiles(const PagedParams& params, PrefillRanks& share) {
  const PrefillOrder& order = share.order;
  const PagedJob job(params, Pass::prefill, share);
  NEREID_NO_UNROLL
  for (int slot = share.last_slot; slot >= 0;) {
    const PartHeader header = job.header_in(slot);
    const int part = slot - static_cast<int>(quotient<WarpBatch>(slot, order.parts) * order.parts);
    const u32* finished = &params.counters->finished[static_cast<int>(Pass::prefill)];
    while (slot == share.last_slot && threadIdx.x == 0 &&
           hw::read_count(finished) != order.all_parts()) {
    }
    sync_consumers();
    header.tile.finish_split(WorkspaceStore{job.part_in(slot - part), PagedJob::part_rows, 0},
                             Worker::of_block(part, order.parts), params.score, {params.out, false},
                             {params.lse, false});
    slot = header.earlier_slot;
  }
}

}  // namespace nereid::kernel
