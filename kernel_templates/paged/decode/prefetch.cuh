// Puts memory to work while a launch is still finding out what to do.
#pragma once

#include "kernel_templates/common/grid.cuh"
#include "kernel_templates/hw/memory.cuh"
#include "kernel_templates/paged/decode/work_range.cuh"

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

}  // namespace nereid::kernel
