// What a block does in a launch that only decodes.
#pragma once

#include "kernel_templates/paged/decode/cluster.cuh"
#include "kernel_templates/paged/decode/start.cuh"

namespace nereid::kernel {

struct DecodeShared {
  DecodeControl control;
  WorkRange cluster_range;
  bool takes_clusters;
  u32 tickets[2];  // For a step.
  alignas(paged_control_bytes) DecodeTiles tiles;
};
static_assert(sizeof(DecodeShared) ==
              paged_control_bytes + hw::round_up<int>(sizeof(DecodeTiles), paged_control_bytes));

/// The spare warps call `tokens.write()`. All then call `sync_with_scheduler`, after which the
/// schedule is in shared memory; `poll`, in which one thread waits until all blocks have written
/// their tokens; and `sync_after_poll`, after which every warp may read them.
template <class Tokens>
NEREID_DEVICE void run_decode_block(const PagedParams& params, DecodeShared& shared,
                                    const Tokens& tokens) {
  const int warp = warp_index();
  if (warp < spare_warps) tokens.write();
  prepare_block(params, shared.control, warp);
  hw::wait_for_prior_grid();
  if constexpr (!CLUSTERED) hw::release_next_grid();
  find_padding(params, shared.control, warp);
  // Behind a prefetch, the new tokens would arrive later by as much as it gains.
  if (!Tokens::waits_for_memory && warp == helper_warp(2)) prefetch_first_keys(params);
  if (warp == scheduler_warp) {
    const WarpBatch batch = {params};
    const Work work = batch.work();
    const bool takes_clusters = CLUSTERED && suits_clusters(batch, work);
    if (lane_index() == 0) shared.takes_clusters = takes_clusters;
    if (takes_clusters) {
      const WorkRange range = range_of_cluster(batch, work);
      if (lane_index() == 0) shared.cluster_range = range;
    } else {
      schedule_block(params, work, shared.control,
                     [](u32 /*decode_blocks*/) { return CLUSTERED ? block_number() : blockIdx.x; });
    }
  }
  Tokens::sync_with_scheduler(warp);
  if (CLUSTERED && shared.takes_clusters) {
    decode_in_cluster(params, shared.cluster_range, shared.control, shared.tiles, warp, [&] {
      tokens.poll();
      Tokens::sync_after_poll();
    });
  } else {
    if constexpr (CLUSTERED) hw::release_next_grid();
    tokens.poll();  // Stream-K takes so long to schedule that they are written by now.
    decode(params, shared.control, shared.tiles, warp, [] { Tokens::sync_after_poll(); });
  }
  if (RAGGED && shared.control.has_padding) clear_padding(params, warp);
}

}  // namespace nereid::kernel
