// The decode main loop, for sequences with few queries. Each warp loads its own key tiles, and
// takes them against the rows of one KV head.
#pragma once

#include "kernel_templates/attention/core/padding.cuh"
#include "kernel_templates/paged/decode/range_attention.cuh"
#include "kernel_templates/paged/schedule/warp_batch.cuh"

namespace nereid::kernel {

/// A range whose other keys belong to other blocks.
struct SplitRange {
  WorkRange range;
  u32 first_block;
  u32 blocks;  // 0 if there is no such range, or if another block merges it.
};

struct DecodeControl {
  WarpControl of_warp[NUM_WARPS];
  SplitRange split[2];  // One that began in an earlier block, and one that begins here.
  DecodeScheduler scheduler;
  bool has_padding;
};

NEREID_DEVICE void clear_padding(const PagedParams& params, int warp) {
  const PagedBatch& batch = params.batch;
  clear_padding(batch.query_offsets, batch.sequences, batch.queries, params.kv_heads * GROUP,
                params.out, params.lse, warp);
}

/// Every tile of the prefixes has gone to a block that is running, so this cannot hang.
NEREID_DEVICE void wait_for_prefixes(const PagedParams& params) {
  const u32 rows = params.prefixes->slot_count * params.kv_heads * GROUP * slices;
  const u32* finished = &params.counters->finished[static_cast<int>(Pass::prefixes)];
  while (has_prefixes(params) && hw::read_count(finished) != rows) {
  }
  hw::sync_warp();
}

NEREID_DEVICE void merge_split_ranges(const PagedParams& params, DecodeControl& control) {
  if (threadIdx.x < 2) {
    SplitRange& own = control.split[threadIdx.x];
    if (own.blocks != 0 &&
        !WorkspaceStore::arrives_last(params.arrivals[own.first_block], own.blocks))
      own.blocks = 0;
  }
  sync_consumers();
  NEREID_NO_UNROLL
  for (const SplitRange split : control.split) {
    if (split.blocks == 0) continue;
    const RangeMerge merge(params, split.range);
    merge.merge_blocks(merge.workspace(split.first_block, true), static_cast<int>(split.blocks));
  }
}

/// `wait_for_tokens()` comes before it reads q or the pool.
template <class Wait>
NEREID_DEVICE void decode(const PagedParams& params, DecodeControl& control, DecodeTiles& tiles,
                          int warp, Wait wait_for_tokens) {
  const DecodeScheduler& scheduler = control.scheduler;
  WorkRange range = scheduler.first();
  range.is_clustered = false;  // As it is, but the compiler cannot see that.
  PagePipeline pages(params, scheduler, range, warp, tiles.stages[warp],
                     control.of_warp[warp].barriers,
                     RangeAttention::stages_to_use(scheduler.partition().mean_share()));
  wait_for_tokens();
  if (range.is_empty()) return;
  if constexpr (USE_TMA) pages.start();
  // No warp waits for the prefixes before thread 0 has counted this block's.
  if (has_prefixes(params)) sync_consumers();
  bool splits = false;
  for (bool is_first = true; !range.is_empty(); is_first = false) {
    const WorkRange own = range.of_warp(warp);
    RangeAttention attention(params, own, tiles.queries[warp]);
    splits |= !range.is_whole();
    if (!range.is_whole() && threadIdx.x == 0) {  // Meanwhile the first keys are on their way.
      const u32 first = scheduler.block_of({params}, range, 0);
      control.split[range.begin == 0 ? 1 : 0] = {
          range, first, scheduler.block_of({params}, range, range.key_tiles() - 1) - first + 1};
    }
    // Holding warps together pays where blocks are alike, or a head has only 128 bytes of a page.
    constexpr bool thin_pages = PAGE_SIZE <= line_bytes / (HEAD_DIM * kv_bytes);
    const bool in_lockstep = (thin_pages || scheduler.partition().is_even()) &&
                             range.heads_log2 != 0 && range.end - range.begin >= drifting_tiles;
    attention.attend(pages, tiles, control.of_warp, warp, in_lockstep);

    // A warp with all of a query tile's keys waits for no other, so memory is never left idle.
    const bool is_alone = range.warps_each() == 1 && range.is_whole();
    const auto sync = [&] { is_alone ? hw::sync_warp() : sync_consumers(); };
    if (PREFIXES && is_first && (is_alone || warp == 0)) wait_for_prefixes(params);
    sync();
    const RangeMerge merge(params, range);
    PartialRow* part = merge.workspace(scheduler.block(), range.begin == 0).part(0);
    merge.merge_warps(tiles.partials, range.is_whole(), [&](int row) { return part + row; });
    sync();
    range = scheduler.after({params}, range);
  }
  if (splits) merge_split_ranges(params, control);
}

}  // namespace nereid::kernel
