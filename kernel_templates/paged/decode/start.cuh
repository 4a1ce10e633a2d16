// The start of a block. One warp's code runs at some 300 instructions per microsecond, so the warps
// divide the jobs: one runs the scheduler, while others set up and put memory to work.
#pragma once

#include "kernel_templates/paged/decode/mainloop.cuh"
#include "kernel_templates/paged/decode/prefetch.cuh"

namespace nereid::kernel {

constexpr int scheduler_warp = NUM_WARPS - 1;

/// In a small block, one warp has several jobs.
constexpr int helper_warp(int job) {
  return hw::min(NUM_WARPS / 2 + job, hw::max(scheduler_warp - 1, 0));
}

/// It may come before the wait for the prior grid.
NEREID_DEVICE void prepare_block(const PagedParams& params, DecodeControl& control, int warp) {
  if (warp == helper_warp(0) && lane_index() < 2) {
    if constexpr (USE_TMA) hw::prefetch_tensor_map(lane_index() == 0 ? params.k_map : params.v_map);
    control.split[lane_index()].blocks = 0;
  }
  if (warp == helper_warp(1)) prefetch_batch(params);
  hw::sync_warp();
}

NEREID_DEVICE void find_padding(const PagedParams& params, DecodeControl& control, int warp) {
  if (!RAGGED || warp != helper_warp(0)) return;
  const PagedBatch& batch = params.batch;
  const int end = batch.query_offsets ? batch.query_offsets[batch.sequences] : batch.queries;
  const bool has_padding =
      end != batch.queries || (batch.query_offsets && batch.query_offsets[0] != 0);
  if (lane_index() == 0) control.has_padding = has_padding;
  // A sequence that lies wholly past q has no row that could report it.
  if (end > batch.queries) params.faults->length = 1;
}

/// The scheduler's warp calls it.
template <class Number>
NEREID_DEVICE void schedule_block(const PagedParams& params, const Work& work,
                                  DecodeControl& control, Number number) {
  const DecodeScheduler scheduler({params}, work, number);
  if (lane_index() == 0) control.scheduler = scheduler;
}

}  // namespace nereid::kernel
