// Puts memory to work while a launch is still finding out what to do.
#pragma once

#include "kernel_templates/common/grid.cuh"
#include "kernel_templates/hw/memory.cuh"
#include "kernel_templates/paged/decode/page_pipeline.cuh"
#include "kernel_templates/paged/schedule/warp_batch.cuh"

namespace nereid::kernel {

/// Prefetches read no value, so they may come before the wait, which then hides their latency.
NEREID_DEVICE void prefetch_batch(const PagedParams& params) {
  const auto prefetch = [](const void* start, i64 bytes) {
    const u32 byte = (block_number() + block_count() * threadIdx.x) * 32;
    if (byte < bytes) hw::prefetch_to_l2(static_cast<const u8*>(start) + byte);
  };
  const PagedBatch& batch = params.batch;
  const void* lengths = CACHE_BATCH ? batch.cache.cached.data : batch.lengths.data;
  const i64 bytes_each = CACHE_BATCH ? 4 : batch.lengths.bytes_each;
  if (!CACHE_BATCH || lengths != nullptr) prefetch(lengths, bytes_each * batch.sequences);
  if (!RAGGED && !STRIDED)
    prefetch(params.q.data, (params.q.token_stride * (batch.queries - 1) +
                             params.q.head_stride * (params.kv_heads * GROUP - 1) + HEAD_DIM) *
                                i64{sizeof(DTYPE)});
  if constexpr (has_whole_rows) return;
  prefetch(batch.block_table.data,
           i64{batch.block_table.bytes_each} *
               ((batch.sequences - 1) * batch.table_stride + batch.table_pages));
}

/// While the scheduler runs, each warp asks L2 for one of the first pieces of a sequence, which
/// some block is sure to read. This comes after the wait for the prior grid.
NEREID_DEVICE void prefetch_first_keys(const PagedParams& params, int warp) {
  if (WINDOW || UserFunction::has_range || !USE_TMA || piece < 8 || params.batch.sequences == 0)
    return;
  const u32 index = blockIdx.x * NUM_WARPS + warp;
  const u32 heads_done = quotient<WarpBatch>(index, params.kv_heads);
  const u32 pieces_done = quotient<WarpBatch>(heads_done, params.batch.sequences);
  const auto [sequence, table_start, capacity] = read_sequence(
      params.batch, static_cast<int>(heads_done - pieces_done * params.batch.sequences));
  const int key = static_cast<int>(pieces_done) * piece;
  // It does not wait for the length, and TMA passes over a page out of range.
  const int at[4] = {key < capacity ? page_of(params.batch, table_start, key) : -1, key % PAGE_SIZE,
                     static_cast<int>(index - heads_done * params.kv_heads), 0};
  if (key < sequence.keys && hw::elect_one()) {
    prefetch_slabs<HEAD_DIM, KV_DTYPE>(params.k_map, at);
    prefetch_slabs<slice_width, KV_DTYPE>(params.v_map, at);
  }
  hw::sync_warp();
}

}  // namespace nereid::kernel
