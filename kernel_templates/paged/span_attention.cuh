// One warp's attention over its share of a span, and the shared memory that it takes.
//
// Constants: MIXED (the kernel has the tile loop too), NUM_WARPS and NUM_STAGES (tiles in flight
// per warp).
#pragma once

#include "kernel_templates/attention/warp_attention.cuh"
#include "kernel_templates/paged/page_stream.cuh"
#include "kernel_templates/paged/span_merge.cuh"

namespace nereid::kernel {

struct StreamBarriers {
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

struct StreamTiles {
  StreamedTile stages[NUM_WARPS][NUM_STAGES];
  Partial partials[NUM_WARPS];
  ParkedQueries<1> queries[NUM_WARPS];  // Allocated only if they are used.
};

class SpanAttention {
 public:
  /// Tiles in flight beyond those that keep the memory busy only queue, and hold up the end of the
  /// launch by a microsecond. It takes a long stretch to win that back.
  static NEREID_DEVICE int stages_to_use(float tiles_of_block) {
    constexpr bool can_spare_one =
        USE_TMA && holds_tiles && NUM_WARPS * (NUM_STAGES - 1) * sizeof(StreamedTile) >= 64 << 10;
    constexpr float long_stretch = (6 << 20) / float{sizeof(StreamedTile)};
    return NUM_STAGES - int{can_spare_one && tiles_of_block < long_stretch};
  }

  /// Asks for the queries of the span's first pack.
  NEREID_DEVICE SpanAttention(const PagedParams& params, const Span& span, ParkedQueries<1>& parked)
      : params_(params),
        span_(span),
        attention_(params.score, {params.q, false}, &parked,
                   [&](int /*block*/, int half) { return span.row(row_in(half)); }) {}

  /// If `in_step`, the warps abreast ask for their parts of each page together.
  template <class Stream>
  NEREID_DEVICE void attend(Stream& stream, int turn, Partial& partial, bool in_step = false) {
    if constexpr (!USE_TMA) stream.start();
    const bool lost_prefix = has_lost_prefix(turn);
    bool wild_page = false;
    for (int tile = span_.begin + turn; tile < span_.end; tile += span_.abreast.turns()) {
      const int first_key = span_.first_key(tile);
      const StreamedTile& arrived = stream.wait(span_.keys, first_key);
      wild_page |= stream.has_wild_page();
      if constexpr (holds_tiles) {
        const HeldTile held(arrived);
        if (in_step) wait_for_neighbours(turn);
        stream.release();
        attention_.attend(held, first_key);
      } else {
        attention_.attend(arrived, first_key);
        if (in_step) wait_for_neighbours(turn);
        stream.release();
      }
    }

    attention_.finish();
    if (wild_page) params_.faults->page = 1;
    if (lost_prefix) params_.faults->prefix = 1;
    if (!is_sound(params_.score, span_.sequence)) params_.faults->length = 1;
    NEREID_UNROLL
    for (int half = 0; half < ceil_div(pack_rows, 8); ++half) {
      Mass mass = attention_.mass(0, half);
      // It reaches the output through every merge.
      if (wild_page || lost_prefix) mass.sum = not_a_number;
      if (row_in(half) < span_.most_rows())
        partial.take<value_interleave>(row_in(half), attention_.accumulator(0), half, mass);
    }
  }

 private:
  /// Where there are registers to spare, they serve as one more stage. Queries of a ragged batch
  /// fill all 16 rows, which leaves none for cp.async's addresses beside the largest tiles.
  static constexpr bool holds_tiles = !MIXED && !is_f32 && BLOCK_WIDTH == 16 && NUM_WARPS <= 8 &&
                                      sizeof(StreamedTile) <= (USE_TMA || pack_rows <= 8 ? 8 : 6)
                                                                  << 10;

  /// The table may have changed since the search. The warps that start a pack look, while their
  /// first keys are on their way.
  [[nodiscard]] NEREID_DEVICE bool has_lost_prefix(int turn) const {
    if (!PREFIXES || span_.keys.begin == 0 || span_.begin != 0) return false;
    return hw::any(differs_from_leader(
        params_.batch, span_.table_start, share_of(params_, span_.sequence).leader,
        span_.keys.begin, turn * warp_size + lane_index(), span_.abreast.turns() * warp_size));
  }

  NEREID_DEVICE void wait_for_neighbours(int turn) const {
    constexpr int first_barrier = 7;  // Those below it are the tile loop's.
    hw::barrier_sync(first_barrier + turn, span_.abreast.packs() * warp_size);
  }

  static NEREID_DEVICE int row_in(int half) { return 8 * half + lane_index() / 4; }

  const PagedParams& params_;
  const Span& span_;
  WarpAttention<1, BLOCK_WIDTH> attention_;
};

}  // namespace nereid::kernel
