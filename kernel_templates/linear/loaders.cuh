// Two ways to fill the stages. A warp takes each stage in turn with `acquire`, and gives the oldest
// back with `release`.
//
// Constants: DTYPE, WHOLE_SLABS (the depth is a multiple of 64), and those of
// tile.cuh.
#pragma once

#include "kernel_templates/common/barriers.cuh"
#include "kernel_templates/common/pipeline.cuh"
#include "kernel_templates/common/tile_copy.cuh"
#include "kernel_templates/hw/bulk.cuh"
#include "kernel_templates/linear/tile.cuh"

namespace nereid::kernel {

/// Asks L2 for a warp's first chunks, which keeps memory busy until the prior grid has ended.
NEREID_DEVICE void prefetch_weights(const LinearParams& params, const BlockWork& block,
                                    const WarpWork& warp) {
  constexpr int chunk_lines = ceil_div(chunk_bytes, line_bytes);
  const int first_strip = block.first_strip + warp.strip;
  if (first_strip >= params.strips) return;
  NEREID_NO_UNROLL
  for (u32 line = lane_index(); line < NUM_STAGES * chunk_lines; line += warp_size) {
    const int chunk =
        block.first_chunk + warp.slice + static_cast<int>(line / chunk_lines) * slices;
    if (chunk >= block.end_chunk) break;
    NEREID_UNROLL
    for (int strip = 0; strip < warp_strips; ++strip) {
      hw::prefetch_to_l2(chunk_in_memory(params, first_strip + strip, chunk) +
                         line % chunk_lines * line_bytes);
    }
  }
}

/// One thread of the producer warp runs it.
NEREID_DEVICE void produce(const LinearParams& params, const BlockWork& block, Stages& stages,
                           Pipeline<NUM_STAGES>& pipeline) {
  PipelineState<NUM_STAGES> at;
  const int strips = hw::min(+block_strips, params.strips - block.first_strip);
  hw::wait_for_prior_grid();
  NEREID_NO_UNROLL
  for (int chunk = block.first_chunk; chunk < block.end_chunk; chunk += slices, at.advance()) {
    hw::Mbarrier& full = pipeline.wait_until_empty(at);
    const u32 bytes = hw::min(+slices, block.end_chunk - chunk) * chunk_bytes;
    full.arrive_expecting(slices * input_bytes + strips * bytes);
    NEREID_NO_UNROLL
    for (int strip = 0; strip < strips; ++strip) {
      hw::bulk_load(hw::shared_address(stages.weights[at.stage][strip]),
                    chunk_in_memory(params, block.first_strip + strip, chunk), bytes, full,
                    params.weight_reuse);
    }
    const u8* inputs = stages.inputs[at.stage][0];
    if constexpr (WHOLE_SLABS) {
      hw::tma_load(hw::shared_address(inputs), params.x_map,
                   {0, chunk * (chunk_depth / slab_depth), block.first_row, 0}, full);
    } else {
      load_slabs<BLOCK_M, slices * chunk_depth, DTYPE>(inputs, params.x_map,
                                                       {0, 0, block.first_row, chunk * chunk_depth},
                                                       full, hw::Reuse::likely);
    }
  }
}

/// The consumers' side of `produce`.
class TmaLoader {
 public:
  explicit NEREID_DEVICE TmaLoader(Pipeline<NUM_STAGES>& pipeline) : pipeline_(pipeline) {}

  NEREID_DEVICE u32 acquire() {
    pipeline_.wait_until_full(next_);
    const u32 stage = next_.stage;
    next_.advance();
    return stage;
  }

  NEREID_DEVICE void release() {
    hw::sync_warp();  // One lane speaks for the reads of all.
    pipeline_.release(oldest_);
  }

 private:
  Pipeline<NUM_STAGES>& pipeline_;
  PipelineState<NUM_STAGES> next_;
  PipelineState<NUM_STAGES> oldest_;
};

/// By cp.async. Each warp copies its own weights, and the warps of a slice share the copy of x.
class AsyncLoader {
 public:
  NEREID_DEVICE AsyncLoader(const LinearParams& params, const BlockWork& block,
                            const WarpWork& warp, Stages& stages)
      : params_(params),
        block_(block),
        warp_(warp),
        stages_(stages),
        chunk_(block.first_chunk + warp.slice) {
    NEREID_NO_UNROLL
    for (int stage = 0; stage < NUM_STAGES - 1; ++stage) load_next();
  }

  NEREID_DEVICE u32 acquire() {
    hw::wait_for_copies<NUM_STAGES - 2>();
    if constexpr (slice_warps == 1) {
      hw::sync_warp();
    } else {
      sync_on(Barrier::key_tile, warp_.slice, slice_warps * warp_size);
    }
    load_next();
    return filled_.stage;  // The oldest, since all others are now being filled.
  }

  static NEREID_DEVICE void release() {}

 private:
  NEREID_DEVICE void load_next() {
    if (chunk_ < block_.end_chunk) {
      load_weights();
      load_inputs();
    }
    hw::commit_copies();
    chunk_ += slices;
    filled_.advance();
  }

  NEREID_DEVICE void load_weights() const {
    const int own = lane_index() * 16;
    NEREID_UNROLL
    for (int strip = 0; strip < warp_strips; ++strip) {
      // A warp past the last output repeats it, and stores nothing.
      const int source = hw::min(block_.first_strip + warp_.strip + strip, params_.strips - 1);
      const u8* from = hw::as_base(chunk_in_memory(params_, source, chunk_) + own);
      const u32 to = hw::as_base(
          hw::shared_address(stages_.weights[filled_.stage][warp_.strip + strip][warp_.slice]) +
          own);
      NEREID_UNROLL
      for (int byte = 0; byte < chunk_bytes; byte += half_chunk_bytes) {
        if (byte < chunk_code_bytes || byte + own < chunk_bytes)
          hw::copy_async(to + byte, from + byte, true);
      }
    }
  }

  NEREID_DEVICE void load_inputs() const {
    constexpr int threads = slice_warps * warp_size;
    const int first = chunk_ * chunk_depth;
    const auto* x = static_cast<const DTYPE*>(params_.x) + first;
    copy_tile<threads, BLOCK_M, chunk_depth>(
        stages_.inputs[filled_.stage][warp_.slice], static_cast<int>(threadIdx.x % threads),
        params_.depth - first, 1, [&](int row) {
          row += block_.first_row;
          return SourceRow<DTYPE>{x + row * params_.x_stride, row < params_.rows};
        });
  }

  const LinearParams& params_;
  const BlockWork& block_;
  const WarpWork& warp_;
  Stages& stages_;
  int chunk_;
  PipelineState<NUM_STAGES> filled_;
};

}  // namespace nereid::kernel
