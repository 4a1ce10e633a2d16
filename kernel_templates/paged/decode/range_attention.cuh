// One warp's attention over its part of a work range, and the shared memory that it takes.
//
// Constants: MIXED (the kernel prefills too), NUM_WARPS and NUM_STAGES (tiles in flight per warp).
#pragma once

#include "kernel_templates/attention/mma/warp_attention.cuh"
#include "kernel_templates/paged/decode/page_pipeline.cuh"
#include "kernel_templates/paged/decode/range_merge.cuh"

namespace nereid::kernel {

struct DecodeBarriers {
  hw::Mbarrier of_warp[NUM_WARPS][NUM_STAGES];

  /// Each warp sets up its own.
  NEREID_DEVICE void init(const PagedParams& params, int warp) {
    if constexpr (USE_TMA) {
      if (lane_index() != 0) return;
      hw::prefetch_tensor_map(warp % 2 == 0 ? params.k_map : params.v_map);
      for (hw::Mbarrier& barrier : of_warp[warp]) barrier.init(1);
      hw::fence_async_proxy();
    }
  }
};

struct DecodeTiles {
  DecodeTile stages[NUM_WARPS][NUM_STAGES];
  PartialRow partials[NUM_WARPS][decode_rows];
  ParkedQueries<1> queries[NUM_WARPS];  // Allocated only if they are used.
};

class RangeAttention {
 public:
  /// Tiles in flight beyond those that keep the memory busy only queue, and hold up the end of the
  /// launch by a microsecond. It takes a long share to win that back.
  static NEREID_DEVICE int stages_to_use(float tiles_of_block) {
    constexpr bool can_spare_one =
        USE_TMA && holds_tiles && NUM_WARPS * (NUM_STAGES - 1) * sizeof(DecodeTile) >= 64 << 10;
    constexpr float long_share = (6 << 20) / float{sizeof(DecodeTile)};
    return NUM_STAGES - int{can_spare_one && tiles_of_block < long_share};
  }

  /// Asks for the rows of the range's first query tile.
  NEREID_DEVICE RangeAttention(const PagedParams& params, const WorkRange& range,
                               ParkedQueries<1>& parked)
      : params_(params),
        range_(range),
        attention_(params.score, {params.q, false}, &parked,
                   [&](int /*block*/, int half) { return range.row(row_in(half)); }) {}

  /// If `in_step`, the warps of the range's heads ask for their parts of each page together.
  template <class Pages>
  NEREID_DEVICE void attend(Pages& pages, int rank, PartialRow* partial, bool in_step = false) {
    if constexpr (!USE_TMA) pages.start();
    const bool lost_prefix = has_lost_prefix(rank);
    bool page_out_of_range = false;
    for (int tile = range_.begin + rank; tile < range_.end; tile += range_.warps_each()) {
      const int first_key = range_.first_key(tile);
      const DecodeTile& arrived = pages.wait(range_.keys, first_key);
      page_out_of_range |= pages.has_page_out_of_range();
      if constexpr (holds_tiles) {
        const HeldTile held(arrived);
        if (in_step) wait_for_neighbours(rank);
        pages.release();
        attention_.attend(held, first_key);
      } else {
        attention_.attend(arrived, first_key);
        if (in_step) wait_for_neighbours(rank);
        pages.release();
      }
    }

    attention_.finish();
    if (page_out_of_range) params_.faults->page = 1;
    if (lost_prefix) params_.faults->prefix = 1;
    if (!is_valid(params_.score, range_.sequence)) params_.faults->length = 1;
    const bool long_tree =
        overflows_tree(params_.score, range_.sequence, 0, range_.sequence.queries);
    if (long_tree) params_.faults->tree = 1;
    NEREID_UNROLL
    for (int half = 0; half < ceil_div(decode_rows, 8); ++half) {
      SoftmaxState state = attention_.state(0, half);
      // It reaches the output through every merge.
      if (page_out_of_range || lost_prefix || long_tree) state.sum = not_a_number;
      if (row_in(half) < range_.most_rows())
        partial[row_in(half)].take<value_interleave>(attention_.accumulator(0), half, state);
    }
  }

 private:
  /// Where there are registers to spare, they serve as one more stage. Queries of a ragged batch
  /// fill all 16 rows, which leaves none for cp.async's addresses beside the largest tiles.
  static constexpr bool holds_tiles = !MIXED && !is_f32 && BLOCK_WIDTH == 16 && NUM_WARPS <= 8 &&
                                      sizeof(DecodeTile) <= (USE_TMA || decode_rows <= 8 ? 8 : 6)
                                                                << 10;

  /// The table may have changed since the search. The warps that start a query tile look, while
  /// their first keys are on their way.
  [[nodiscard]] NEREID_DEVICE bool has_lost_prefix(int rank) const {
    if (!PREFIXES || range_.keys.begin == 0 || range_.begin != 0) return false;
    return hw::any(differs_from_leader(
        params_.batch, range_.table_start, share_of(params_, range_.sequence).leader,
        range_.keys.begin, rank * warp_size + lane_index(), range_.warps_each() * warp_size));
  }

  NEREID_DEVICE void wait_for_neighbours(int rank) const {
    sync_on(Barrier::key_slice, rank, range_.heads() * warp_size);
  }

  static NEREID_DEVICE int row_in(int half) { return 8 * half + lane_index() / 4; }

  const PagedParams& params_;
  const WorkRange& range_;
  WarpAttention<1, BLOCK_WIDTH> attention_;
};

}  // namespace nereid::kernel
