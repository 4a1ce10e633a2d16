// Brings one warp's tiles of keys and values from the pool, NUM_STAGES ahead of their use.
//
// Constants: USE_TMA.
#pragma once

#include "kernel_templates/attention/tile_copy.cuh"
#include "kernel_templates/hw/tma.cuh"
#include "kernel_templates/paged/stream_schedule.cuh"

namespace nereid::kernel {

constexpr int piece = piece_tokens(PAGE_SIZE, BLOCK_WIDTH);
constexpr int pieces = BLOCK_WIDTH / piece;

using StreamedTile = KeyValueTile<BLOCK_WIDTH>;

/// The warps of a block take the tiles of each span in turn.
class PageStream {
 public:
  NEREID_DEVICE PageStream(const PagedParams& params, const StreamSchedule& schedule, int warp,
                           StreamedTile* stages, hw::Mbarrier* barriers)
      : params_(params),
        schedule_(schedule),
        warp_(warp),
        stages_(stages),
        barriers_(barriers),
        span_(schedule.first()),
        tile_(span_.begin + warp) {
    look_up_page();
    for (int stage = 0; stage < NUM_STAGES; ++stage) fetch(stage);
  }

  /// Gives the next tile, which starts at `first_key`. Values outside `keys` are zeros.
  NEREID_DEVICE const StreamedTile& wait(KeyRange keys, int first_key) {
    if constexpr (USE_TMA) {
      barriers_[stage_].wait(lap_);
      if (first_key < keys.begin || first_key + BLOCK_WIDTH > keys.end) {
        clear_values_outside<BLOCK_WIDTH>(stages_[stage_].values, keys.begin - first_key,
                                          keys.end - first_key);
      }
    } else {
      hw::wait_for_copies<NUM_STAGES - 1>();
      hw::sync_warp();
    }
    return stages_[stage_];
  }

  /// Whether the tile that `wait` gave has a page id outside the pool.
  [[nodiscard]] NEREID_DEVICE bool has_wild_page() const {
    return (wild_stages_ >> stage_ & 1) != 0;
  }

  /// Refills the tile that `wait` gave.
  NEREID_DEVICE void release() {
    fetch(stage_);
    if (++stage_ == NUM_STAGES) {
      stage_ = 0;
      lap_ ^= 1;
    }
  }

 private:
  /// Lane i looks after piece i % pieces.
  [[nodiscard]] NEREID_DEVICE u32 first_token() const {
    return span_.first_key(tile_) + lane_index() % pieces * piece;
  }

  /// The table need not be valid elsewhere, so an engine can free pages that have left a window.
  [[nodiscard]] NEREID_DEVICE bool piece_is_seen() const {
    return touches(span_.keys, static_cast<int>(first_token()), piece);
  }

  /// A span's queries are loaded when it starts, which is some tiles after the stream reaches it.
  NEREID_DEVICE void prefetch_queries() const {
    const QueryRow row = span_.row(lane_index() % 16);
    const int column = lane_index() / 16 * HEAD_DIM / 2;
    if (!STRIDED && row.exists())
      hw::prefetch_to_l2(RowFinder{params_.q, false}.at<DTYPE>(row) + column);
  }

  /// Runs one tile ahead of `fetch`, which hides the latency of the block table.
  NEREID_DEVICE void look_up_page() {
    while (tile_ >= span_.end && !span_.is_empty()) {
      span_ = schedule_.after(span_);
      tile_ = warp_;
      if (span_.is_empty()) break;
      kv_head_ = span_.kv_head();
      if (warp_ == 0) prefetch_queries();
    }
    page_ = -1;
    if (piece_is_seen()) {
      page_ = page_of(params_.batch, span_.table_start, first_token());
    }
  }

  NEREID_DEVICE void fetch(int stage) {
    if (!span_.is_empty()) {
      const bool in_pool = page_ >= 0 && page_ < params_.pool.pages;
      // The vote also keeps the copy from overtaking a lane that still reads the stage.
      const bool wild = hw::any(!in_pool && piece_is_seen());
      wild_stages_ = (wild_stages_ & ~(1U << stage)) | u32{wild} << stage;
      const int page = in_pool ? page_ : -1;  // Page -1 arrives as zeros.
      if constexpr (USE_TMA) {
        copy_by_tma(stage, page);
      } else {
        copy_by_lanes(stage, page);
      }
      tile_ += NUM_WARPS;
      look_up_page();
    }
    if constexpr (!USE_TMA) hw::commit_copies();
  }

  NEREID_DEVICE void copy_by_tma(int stage, int page) {
    if (pieces == 1 ? !hw::elect_one() : lane_index() >= pieces) return;
    barriers_[stage].arrive_expecting(sizeof(StreamedTile) / pieces);
    const int token = static_cast<int>(first_token() % PAGE_SIZE);
    const int offset = lane_index() % pieces * piece * line_bytes;
    load_slabs<BLOCK_WIDTH, HEAD_DIM>(stages_[stage].keys + offset, params_.k_map,
                                      {page, token, kv_head_, 0}, barriers_[stage],
                                      hw::Reuse::none);
    load_slabs<BLOCK_WIDTH, slice_width>(stages_[stage].values + offset, params_.v_map,
                                         {page, token, kv_head_, span_.slice() * slice_width},
                                         barriers_[stage], hw::Reuse::none);
  }

  NEREID_DEVICE void copy_by_lanes(int stage, int own_page) {
    copy_keys_and_values<warp_size>(
        stages_[stage], lane_index(), params_.pool.k, params_.pool.v, span_.slice(),
        [&](int which, int row) {
          const Rows& pool = which == 0 ? params_.pool.k : params_.pool.v;
          const int page = pieces == 1 ? own_page : from_lane(own_page, row / piece);
          const int key = span_.first_key(tile_) + row;
          return SourceRow{
              pool.row<KV_DTYPE>(hw::max(page, 0), static_cast<u32>(key) % PAGE_SIZE, kv_head_),
              page >= 0 && key >= span_.keys.begin && key < span_.keys.end};
        });
  }

  const PagedParams& params_;
  const StreamSchedule& schedule_;
  const int warp_;
  StreamedTile* const stages_;
  hw::Mbarrier* const barriers_;

  // What is fetched next.
  Span span_;
  int kv_head_ = span_.kv_head();
  int tile_;
  int page_ = -1;

  // What is used next.
  int stage_ = 0;
  u32 lap_ = 0;
  u32 wild_stages_ = 0;
};

}  // namespace nereid::kernel
