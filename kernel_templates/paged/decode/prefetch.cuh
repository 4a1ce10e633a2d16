// Puts memory to work while a launch is still finding out what to do.
#pragma once

#include "kernel_templates/common/grid.cuh"
#include "kernel_templates/paged/decode/page_pipeline.cuh"
#include "kernel_templates/paged/schedule/partition.cuh"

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

/// The schedule takes a microsecond. Meanwhile each warp asks L2 for one of the first pieces of a
/// sequence, which some block is sure to read.
class EarlyPiece {
 public:
  NEREID_DEVICE EarlyPiece(const PagedParams& params, int warp) : params_(params) {
    const u32 index = blockIdx.x * NUM_WARPS + warp;
    const u32 heads_done = quotient(index, params.kv_heads);
    const u32 rounds = quotient(heads_done, hw::max(params.batch.sequences, RAGGED));
    kv_head_ = static_cast<int>(index - heads_done * params.kv_heads);
    sequence_ = static_cast<int>(heads_done - rounds * params.batch.sequences);
    key_ = static_cast<int>(rounds) * keys;
  }

  /// It comes after the wait for the prior grid.
  NEREID_DEVICE void prefetch() const {
    if constexpr (WINDOW || UserFunction::has_range || STRIDED || (USE_TMA && piece < 8)) return;
    if (RAGGED && params_.batch.sequences == 0) return;
    const auto [sequence, table_start, capacity] = read_sequence(params_.batch, sequence_);
    const int key = USE_TMA ? key_ : key_ + lane_index();
    // It does not wait for the length.
    const int page = key < capacity ? page_of(params_.batch, table_start, key) : -1;
    const Pool& pool = params_.pool;
    if constexpr (USE_TMA) {
      const int index[4] = {page, key % PAGE_SIZE, kv_head_, 0};  // It passes over a wild page.
      if (key < sequence.keys && hw::elect_one()) {
        prefetch_slabs<HEAD_DIM, KV_DTYPE>(params_.k_map, index);
        prefetch_slabs<slice_width, KV_DTYPE>(params_.v_map, index);
      }
    } else if (key < sequence.keys && lane_index() < keys && page >= 0 && page < pool.pages) {
      prefetch_row<HEAD_DIM>(pool.k.row<KV_DTYPE>(page, key % PAGE_SIZE, kv_head_));
      prefetch_row<slice_width>(pool.v.row<KV_DTYPE>(page, key % PAGE_SIZE, kv_head_));
    }
    hw::sync_warp();
  }

 private:
  /// Without TMA each lane takes a key, and the warp about as many bytes.
  static constexpr int keys =
      USE_TMA ? piece : hw::min((8 << 10) / ((HEAD_DIM + slice_width) * kv_bytes), warp_size);

  const PagedParams& params_;
  int kv_head_;
  int sequence_;
  int key_;
};

}  // namespace nereid::kernel
