// Attention for sequences with few queries. Each warp streams its own tiles of keys against the
// rows of one KV head. Warps merge in shared memory. Where blocks share a sequence, the last to
// finish merges theirs, so no block waits for another and they need not all be resident at once.
//
// Constants: NUM_WARPS and NUM_STAGES (tiles in flight per warp).
#pragma once

#include "kernel_templates/attention/merge.cuh"
#include "kernel_templates/attention/output.cuh"
#include "kernel_templates/attention/warp_attention.cuh"
#include "kernel_templates/paged/page_stream.cuh"

namespace nereid::kernel {

constexpr int stream_threads = NUM_WARPS * warp_size;

using Partial = PartialTile<pack_rows>;
static_assert(sizeof(Partial) == partial_tile_bytes(tile_shape, pack_rows));

struct StreamControl {
  hw::Mbarrier barriers[NUM_WARPS][NUM_STAGES];
  bool finished_last[2];

  /// Each warp sets up its own.
  NEREID_DEVICE void init(const PagedParams& params, int warp) {
    if constexpr (USE_TMA) {
      if (lane_index() != 0) return;
      hw::prefetch_tensor_map(warp % 2 == 0 ? params.k_map : params.v_map);
      for (hw::Mbarrier& barrier : barriers[warp]) barrier.init(pieces);
      hw::fence_async_proxy();
    }
  }
};

struct StreamTiles {
  StreamedTile stages[NUM_WARPS][NUM_STAGES];
  Partial partials[NUM_WARPS];
  ParkedQueries<1> queries[NUM_WARPS];  // Allocated only if they are used.
};

/// What a query has from one part of a shared prefix.
NEREID_DEVICE float* prefix_row(const PagedParams& params, int slot, int head) {
  return params.prefix_rows +
         (i64{slot} * params.kv_heads * GROUP + head) * prefix_row_floats(VALUE_DIM);
}

class Streaming {
 public:
  NEREID_DEVICE Streaming(const PagedParams& params, const StreamSchedule& schedule,
                          StreamControl& control, StreamTiles& tiles, int warp)
      : params_(params), schedule_(schedule), control_(control), tiles_(tiles), warp_(warp) {}

  NEREID_DEVICE void run() {
    Span span = schedule_.first();
    if (span.is_empty()) return;
    PageStream stream(params_, schedule_, warp_, tiles_.stages[warp_], control_.barriers[warp_]);
    for (bool is_first = true;; is_first = false) {
      attend(stream, span);
      if (PREFIXES && is_first && threadIdx.x == 0) wait_for_prefixes();
      sync();
      merge_warps(span);
      sync();
      const Span next = schedule_.after(span);
      if (next.is_empty()) break;
      span = next;
    }
    if (schedule_.first().begin != 0 || !span.is_whole()) merge_blocks(span);
  }

 private:
  static NEREID_DEVICE void sync() { hw::barrier_sync(15, stream_threads); }

  /// One warp's attention over its share of a span.
  NEREID_DEVICE void attend(PageStream& stream, const Span& span) {
    WarpAttention<1, BLOCK_WIDTH> attention(
        params_.score, {params_.q, false}, tiles_.queries + warp_,
        [&](int /*block*/, int half) { return span.row(8 * half + lane_index() / 4); });
    bool wild_page = false;
    for (int tile = span.begin + warp_; tile < span.end; tile += NUM_WARPS) {
      attention.attend(stream.wait(span.keys, span.first_key(tile)), span.first_key(tile));
      wild_page |= stream.has_wild_page();
      stream.release();
    }

    if (wild_page) params_.faults->page = 1;
    if (!is_sound(params_.score, span.sequence)) params_.faults->length = 1;
    Partial& partial = tiles_.partials[warp_];
    NEREID_UNROLL
    for (int half = 0; half < ceil_div(pack_rows, 8); ++half) {
      const int row = 8 * half + lane_index() / 4;
      Mass mass = attention.mass(0, half);
      if (wild_page) mass.sum = not_a_number;  // It reaches the output through every merge.
      if (row >= span.rows()) continue;
      if (lane_index() % 4 == 0) partial.masses[row] = mass;
      NEREID_UNROLL
      for (int i = 0; i < out_columns / 2; ++i) {
        if (row_of(i) == half)
          partial.sums[row][output_column<value_interleave>(i)] = attention.accumulator(0)[i];
      }
    }
  }

  /// Every tile of the prefixes has been drawn by a block that is running, so this cannot hang.
  NEREID_DEVICE void wait_for_prefixes() const {
    const u32 rows = params_.prefixes->slot_count * params_.kv_heads * GROUP * slices;
    while (has_prefixes(params_) && hw::read_count(&params_.counters->prefix_rows) != rows) {
    }
  }

  /// Spreads the rows of a pack over the block, four columns to a thread.
  template <class Visit>
  static NEREID_DEVICE void for_each_four_columns(const Span& span, Visit visit) {
    const u32 elements = span.rows() * slice_width;
    for (u32 at = 4 * threadIdx.x; at < elements; at += 4 * stream_threads) {
      visit(static_cast<int>(at / slice_width), static_cast<int>(at % slice_width));
    }
  }

  [[nodiscard]] NEREID_DEVICE float merge_scale(const Span& span) const {
    return remaining_scale(params_.score, span.sequence, span.kv_head() * GROUP) * log2_e;
  }

  NEREID_DEVICE void store_output(const Span& span, int index, int in_slice,
                                  PartialColumns total) const {
    const QueryRow row = span.row(index);
    const int column = span.slice() * slice_width + in_slice;
    if (column >= VALUE_DIM) return;
    if (PREFIXES && span.keys.begin != 0) {
      const PrefixShare share = share_of(params_, span.sequence);
      total = merge<8>(share.parts, merge_scale(span), total, [&](int part) {
        const float* floats =
            prefix_row(params_, share.first_slot + part * share.slot_stride + row.query, row.head);
        return PartialColumns{*reinterpret_cast<const Mass*>(floats + VALUE_DIM),
                              *reinterpret_cast<const Float4*>(floats + column)};
      });
    }
    RowEnd end(params_.score, row, total.mass);
    const auto size = [&](int i) { return hw::fabs(total.sums.at[i]); };
    end.keep_finite(hw::fmax(hw::fmax(size(0), size(1)), hw::fmax(size(2), size(3))));
    auto* target = RowFinder{params_.out, false}.at<OUT_DTYPE>(row);
    Float4 values;
    NEREID_UNROLL
    for (int i = 0; i < 4; ++i) values.at[i] = end.finish(total.sums.at[i]);
    store_four(target, column, params_.out.element_stride, values);
    if (column == 0 && params_.lse.data != nullptr)
      *RowFinder{params_.lse, false}.at<float>(row) = end.lse;
  }

  /// A block shares two spans at most: one that began in an earlier block, and one that begins
  /// here.
  [[nodiscard]] NEREID_DEVICE Partial& shared_partial(u32 block, bool begins_here) const {
    return static_cast<Partial*>(params_.partials)[2 * block + (begins_here ? 1 : 0)];
  }

  NEREID_DEVICE void merge_warps(const Span& span) const {
    for_each_four_columns(span, [&](int row, int column) {
      const auto part = [&](int warp) { return tiles_.partials[warp].get(row, column); };
      const PartialColumns total = merge<NUM_WARPS>(NUM_WARPS, merge_scale(span), {}, part);
      if (span.is_whole()) {
        store_output(span, row, column, total);
      } else {
        shared_partial(blockIdx.x, span.begin == 0).set(row, column, total);
      }
    });
  }

  NEREID_DEVICE void merge_blocks(const Span& last_span) {
    const Span continued = schedule_.first().begin != 0 ? schedule_.first() : Span{};
    const Span begun = last_span.begin == 0 && !last_span.is_whole() ? last_span : Span{};
    if (threadIdx.x < 2) {
      const Span span = threadIdx.x == 0 ? continued : begun;
      const u32 first = schedule_.first_block(span);
      const bool is_last = !span.is_empty() && hw::count_arrival(&params_.arrivals[first]) ==
                                                   schedule_.last_block(span) - first;
      if (is_last) params_.arrivals[first] = 0;
      control_.finished_last[threadIdx.x] = is_last;
    }
    sync();
    NEREID_NO_UNROLL
    for (int which = 0; which < 2; ++which) {
      if (!control_.finished_last[which]) continue;
      const Span span = which == 0 ? continued : begun;
      const u32 first = schedule_.first_block(span);
      const int count = static_cast<int>(schedule_.last_block(span) - first) + 1;
      for_each_four_columns(span, [&](int row, int column) {
        const auto part = [&](int i) { return shared_partial(first + i, i == 0).get(row, column); };
        // Empty places of a batch cost as much as parts, and most packs have few.
        store_output(span, row, column,
                     count <= 5 ? merge<5>(count, merge_scale(span), {}, part)
                                : merge<17>(count, merge_scale(span), {}, part));
      });
    }
  }

  const PagedParams& params_;
  const StreamSchedule& schedule_;
  StreamControl& control_;
  StreamTiles& tiles_;
  const int warp_;
};

/// Prefetches read no value, so they may come before the wait, which then hides their latency.
NEREID_DEVICE void prefetch_batch(const PagedBatch& batch) {
  const u32 thread = blockIdx.x * stream_threads + threadIdx.x;
  const u32 first = thread * (32 / sizeof(int));
  if (first < static_cast<u32>(batch.sequences)) hw::prefetch_to_l2(batch.lengths + first);
  if (first < static_cast<u32>((batch.sequences - 1) * batch.table_stride + batch.table_pages))
    hw::prefetch_to_l2(batch.block_table + first);
}

}  // namespace nereid::kernel
