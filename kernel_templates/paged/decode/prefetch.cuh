// Puts memory to work while a launch is still finding out what to do.
#pragma once

#include "kernel_templates/common/grid.cuh"
#include "kernel_templates/hw/memory.cuh"
#include "kernel_templates/paged/decode/page_pipeline.cuh"
#include "kernel_templates/paged/schedule/warp_batch.cuh"

namespace nereid::kernel {

// To ask L2 for bytes reads no value, so it may come before the wait for the prior grid.

constexpr int sector_bytes = 32;
constexpr int spare_warps = spare_warps_of(NUM_WARPS);

/// The spare warps call it.
NEREID_DEVICE void prefetch_all_queries(const PagedParams& params) {
  constexpr u32 per_sector = sector_bytes / sizeof(DTYPE);
  constexpr u32 sectors = ceil_div<u32>(HEAD_DIM, per_sector);
  if (STRIDED || block_number() >= static_cast<u32>(params.batch.queries)) return;
  NEREID_NO_UNROLL
  for (u32 index = threadIdx.x; index < params.kv_heads * GROUP * sectors;
       index += spare_warps * warp_size) {
    hw::prefetch_to_l2(params.q.row<DTYPE>(0, block_number(), index / sectors) +
                       index % sectors * per_sector);
  }
}

/// One warp of each block calls it.
NEREID_DEVICE void prefetch_batch(const PagedParams& params) {
  const PagedBatch& batch = params.batch;
  if (batch.sequences == 0) return;
  const u32 first = block_number() + block_count() * lane_index();
  const auto prefetch = [&](const Integers& each) {
    if (each && first * (sector_bytes / 8) < static_cast<u32>(batch.sequences))
      hw::prefetch_to_l2(each.address(first * (sector_bytes / 8)));
  };
  if (!CACHE_BATCH) prefetch(batch.lengths);
  if (RAGGED) prefetch(batch.query_offsets);
  if constexpr (has_whole_rows) return;
  // A table may have room for far more than it holds, so only the start of each row is worth it.
  constexpr u32 sectors_each = 4;
  const u32 run = quotient<WarpBatch>(first, batch.page_offsets ? 1 : batch.sequences);
  const u32 row = batch.page_offsets ? 0 : first - run * batch.sequences;
  NEREID_UNROLL
  for (u32 sector = 0; sector < sectors_each; ++sector) {
    const u32 entry = (run * sectors_each + sector) * (batch.block_table.bytes_each == 4 ? 8 : 4);
    if (entry < static_cast<u32>(batch.table_pages))
      hw::prefetch_to_l2(batch.block_table.address(row * batch.table_stride + entry));
  }
}

/// While the scheduler runs, lanes ask L2 for the first pieces of the sequences, which some block
/// is sure to read. This comes after the wait for the prior grid.
NEREID_DEVICE void prefetch_first_keys(const PagedParams& params) {
  if (!DECODES || WINDOW || UserFunction::has_range || !USE_TMA || piece < 8 ||
      params.batch.sequences == 0)
    return;
  constexpr int lanes =
      hw::min(busy_bytes * pieces / static_cast<int>(sizeof(DecodeTile)), warp_size);
  const u32 index = block_number() + block_count() * lane_index();
  const u32 heads_done = quotient<WarpBatch>(index, params.kv_heads);
  const u32 pieces_done = quotient<WarpBatch>(heads_done, params.batch.sequences);
  const auto [sequence, table_start, capacity] = read_sequence(
      params.batch, static_cast<int>(heads_done - pieces_done * params.batch.sequences));
  const int key = static_cast<int>(pieces_done) * piece;
  const float all_keys = static_cast<float>(sequence.keys) *
                         static_cast<float>(params.batch.sequences * params.kv_heads);
  if (lane_index() < lanes && key < sequence.keys &&
      all_keys >= least_prefetched_multiple * static_cast<float>(block_count() * lanes * piece)) {
    // TMA passes over a page out of range.
    const int at[4] = {page_of(params.batch, table_start, key), key % PAGE_SIZE,
                       static_cast<int>(index - heads_done * params.kv_heads), 0};
    prefetch_slabs<HEAD_DIM, KV_DTYPE>(params.k_map, at);
    prefetch_slabs<slice_width, KV_DTYPE>(params.v_map, at);
  }
  hw::sync_warp();
}

}  // namespace nereid::kernel
