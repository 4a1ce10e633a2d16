// One warp's attention over its part of a work range, and the shared memory that it takes.
//
// Constants: MIXED (the kernel prefills too), CLUSTERED, NUM_WARPS and NUM_STAGES (tiles in flight
// per warp).
#pragma once

#include "kernel_templates/attention/mma/warp_attention.cuh"
#include "kernel_templates/paged/decode/page_pipeline.cuh"
#include "kernel_templates/paged/decode/range_merge.cuh"

namespace nereid::kernel {

/// What a warp's tiles need before them in shared memory.
struct WarpControl {
  hw::Mbarrier barriers[NUM_STAGES];
  int offered_stage;  // To the warps that share its tiles.
  bool has_page_out_of_range;
};

struct DecodeTiles {
  DecodeTile stages[NUM_WARPS][NUM_STAGES];
  PartialRow inbox[CLUSTERED ? cluster_inbox_rows(decode_rows) : 1];
  PartialRow partials[NUM_WARPS][decode_rows];
  ParkedQueries<1> queries[NUM_WARPS];  // Allocated only if they are used.
};

class RangeAttention {
 public:
  /// A short share keeps no more tiles in flight than the memory needs.
  static NEREID_DEVICE int stages_to_use(float tiles_of_block) {
    constexpr bool can_spare_one =
        USE_TMA && holds_tiles && NUM_WARPS * (NUM_STAGES - 1) * sizeof(DecodeTile) >= busy_bytes;
    constexpr float long_share = long_share_bytes / float{sizeof(DecodeTile)};
    return NUM_STAGES - int{can_spare_one && tiles_of_block < long_share};
  }

  /// Asks for the rows of the range's first query tile.
  NEREID_DEVICE RangeAttention(const PagedParams& params, const WorkRange& range,
                               ParkedQueries<1>& parked)
      : params_(params),
        range_(range),
        attention_(params.score, {params.q, false}, &parked,
                   [&](int /*block*/, int half) { return range.row(row_in(half)); }) {}

  /// If `in_lockstep`, the warps of the range's heads ask for their parts of each page together.
  template <class Pages>
  NEREID_DEVICE void attend(Pages& pages, DecodeTiles& tiles, WarpControl* control, int warp,
                            bool in_lockstep) {
    if constexpr (!USE_TMA) pages.start();
    const int rank = range_.rank_of(warp);
    const bool lost_prefix = has_lost_prefix(rank);
    const int sharers = 1 << range_.sharers_log2();
    const int first_sharer = warp & -sharers;
    bool page_out_of_range = false;
    // Each warp of the sharers brings one of the tiles from `first` on.
    for (int first = range_.begin + rank * sharers; first < range_.end; first += range_.loaders()) {
      const int count = hw::min(sharers, range_.end - first);
      const bool brings = sharers == 1 || warp - first_sharer < count;
      if (brings) {
        pages.wait(range_.keys, range_.first_key(first + warp - first_sharer));
        page_out_of_range |= pages.has_page_out_of_range();
      }
      if (sharers != 1) {
        if (lane_index() == 0) {
          control[warp].offered_stage = pages.stage();
          control[warp].has_page_out_of_range = page_out_of_range;
        }
        wait_for_neighbours(rank);
      }
      NEREID_NO_UNROLL
      for (int nth = 0; nth == 0 || (may_share_tiles && nth < count); ++nth) {
        const WarpControl& offer = control[first_sharer + nth];
        if (sharers != 1) page_out_of_range |= offer.has_page_out_of_range;
        const DecodeTile& arrived =
            tiles.stages[first_sharer + nth][sharers == 1 ? pages.stage() : offer.offered_stage];
        const auto release = [&] {
          if (may_share_tiles && nth != count - 1) return;
          if (in_lockstep || sharers != 1) wait_for_neighbours(rank);
          if (brings) pages.release();
        };
        if constexpr (holds_tiles) {
          const HeldTile held(arrived);
          release();
          attention_.attend(held, range_.first_key(first + nth));
        } else {
          attention_.attend(arrived, range_.first_key(first + nth));
          release();
        }
      }
    }

    attention_.finish();
    if (page_out_of_range) params_.faults->page = 1;
    if (lost_prefix) params_.faults->prefix = 1;
    if (!is_valid(params_.score, range_.sequence)) params_.faults->length = 1;
    const bool long_tree =
        overflows_tree(params_.score, range_.sequence, 0, range_.sequence.queries);
    if (long_tree) params_.faults->tree = 1;
    // The mixed kernel has no register to keep this address in through the loop.
    PartialRow* partials = tiles.partials[MIXED ? warp_index() : warp];
    NEREID_UNROLL
    for (int half = 0; half < ceil_div(decode_rows, 8); ++half) {
      SoftmaxState state = attention_.state(0, half);
      // It reaches the output through every merge.
      if (page_out_of_range || lost_prefix || long_tree) state.sum = not_a_number;
      if (row_in(half) < range_.most_rows())
        partials[row_in(half)].take<value_interleave>(attention_.accumulator(0), half, state);
    }
  }

 private:
  /// Where there are registers to spare, they serve as one more stage. Queries of a ragged batch
  /// fill all 16 rows, which leaves none for cp.async's addresses or for clusters beside the
  /// largest tiles.
  static constexpr int spare_register_bytes =
      (USE_TMA && !CLUSTERED) || decode_rows <= 8 ? 8 << 10 : 6 << 10;
  static constexpr bool holds_tiles = !MIXED && !is_f32 && BLOCK_WIDTH == 16 && NUM_WARPS <= 8 &&
                                      sizeof(DecodeTile) <= spare_register_bytes;

  /// The table may have changed since the search. The warps that start a query tile look, while
  /// their first keys are on their way.
  [[nodiscard]] NEREID_DEVICE bool has_lost_prefix(int rank) const {
    if (!PREFIXES || range_.keys.begin == 0 || range_.begin != 0) return false;
    return hw::any(differs_from_leader(
        params_.batch, range_.table_start, prefix_of(params_, range_.sequence).leader,
        range_.keys.begin, rank * warp_size + lane_index(), range_.warps_each() * warp_size));
  }

  NEREID_DEVICE void wait_for_neighbours(int rank) const {
    sync_on(Barrier::key_tile, rank, range_.heads() * warp_size);
  }

  static NEREID_DEVICE int row_in(int half) { return 8 * half + lane_index() / 4; }

  const PagedParams& params_;
  const WorkRange& range_;
  WarpAttention<1, BLOCK_WIDTH> attention_;
};

}  // namespace nereid::kernel
