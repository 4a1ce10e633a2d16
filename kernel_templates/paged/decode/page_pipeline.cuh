// Brings one warp's tiles of keys and values from the pool, up to NUM_STAGES ahead of their use.
//
// Constants: USE_TMA.
#pragma once

#include "kernel_templates/attention/core/kv_tile.cuh"
#include "kernel_templates/hw/tma.cuh"
#include "kernel_templates/paged/schedule/warp_batch.cuh"

namespace nereid::kernel {

constexpr int piece = piece_tokens(PAGE_SIZE, BLOCK_WIDTH);
constexpr int pieces = BLOCK_WIDTH / piece;

using DecodeTile = KeyValueTile<BLOCK_WIDTH>;

/// `Ranges` has a scheduler's `after`.
template <class Ranges>
class PagePipeline {
 public:
  /// Only TMA can leave stages unused.
  NEREID_DEVICE PagePipeline(const PagedParams& params, const Ranges& ranges,
                             const WorkRange& first, int warp, DecodeTile* stages,
                             hw::Mbarrier* barriers, int stages_in_use)
      : params_(params),
        ranges_(ranges),
        warp_(warp),
        stages_(stages),
        barriers_(barriers),
        stages_in_use_(stages_in_use),
        range_(first),
        tile_(range_.begin + range_.loader_rank_of(warp)) {
    look_up_pages();
    if constexpr (USE_TMA) {
      if (lane_index() < NUM_STAGES) barriers[lane_index()].init(1);
      hw::fence_async_proxy();
      hw::sync_warp();
    }
  }

  /// Loads wait behind cp.async, so then the first range's queries are asked for before this.
  NEREID_DEVICE void start() {
    if (is_started_) return;
    is_started_ = true;
    NEREID_NO_UNROLL
    for (int stage = 0; stage < stages_in_use_; ++stage) fetch(stage);
  }

  /// For the next tile, which starts at `first_key`. Values outside `keys` are zeros.
  NEREID_DEVICE void wait(KeyRange keys, int first_key) {
    if constexpr (USE_TMA) {
      barriers_[stage_].wait(phase_);
      if (first_key < keys.begin || first_key + BLOCK_WIDTH > keys.end) {
        clear_values_outside<BLOCK_WIDTH>(stages_[stage_].values, keys.begin - first_key,
                                          keys.end - first_key);
      }
    } else {
      hw::wait_for_copies<NUM_STAGES - 1>();
      hw::sync_warp();
    }
  }

  /// Of that tile.
  [[nodiscard]] NEREID_DEVICE int stage() const { return stage_; }

  /// Whether it has a page id outside the pool.
  [[nodiscard]] NEREID_DEVICE bool has_page_out_of_range() const {
    return (out_of_range_stages_ >> stage_ & 1) != 0;
  }

  /// Refills it.
  NEREID_DEVICE void release() {
    if constexpr (USE_TMA) hw::fence_async_proxy();
    hw::sync_warp();  // A lane's copy replaces what the others read.
    fetch(stage_);
    if (++stage_ == stages_in_use_) {
      stage_ = 0;
      phase_ ^= 1;
    }
  }

 private:
  /// Where a tile is in the pool.
  struct Source {
    int own_page;
    int first_key;
    KeyRange keys;
    int kv_head;
    int slice;

    [[nodiscard]] NEREID_DEVICE int page_at(int row) const {
      return pieces == 1 ? own_page : from_lane(own_page, row / piece);
    }
  };

  /// Lane i looks after piece i % pieces.
  [[nodiscard]] NEREID_DEVICE u32 first_token(int tile) const {
    return range_.first_key(tile) + lane_index() % pieces * piece;
  }

  /// The table need not be valid elsewhere, so an engine can free pages that have left a window.
  [[nodiscard]] NEREID_DEVICE bool piece_is_seen(int tile) const {
    return touches(range_.keys, static_cast<int>(first_token(tile)), piece);
  }

  /// A range's queries are loaded when it starts, which is some tiles after `fetch` reaches it.
  NEREID_DEVICE void prefetch_queries() const {
    const WorkRange own = range_.of_warp(warp_);
    const QueryRow row = own.row(lane_index() / 8);
    const int column = lane_index() % 8 * HEAD_DIM / 8;
    if (!STRIDED && row.exists())
      hw::prefetch_to_l1(RowFinder{params_.q, false}.at<DTYPE>(row) + column);
  }

  /// Each lane takes one piece of the warp's next tiles. It runs a tile ahead of `fetch`, which
  /// hides the latency of the block table.
  NEREID_DEVICE void look_up_pages() {
    while (__builtin_expect(tile_ >= range_.end && !range_.is_empty(), 0)) {
      range_ = ranges_.after({params_}, range_);
      tile_ = range_.loader_rank_of(warp_);
      if (!range_.is_empty()) prefetch_queries();
    }
    if (range_.is_empty()) return;
    const WorkRange own = range_.of_warp(warp_);
    kv_head_ = own.kv_head();
    slice_ = own.slice();
    const int tile = tile_ + lane_index() / pieces * range_.loaders();
    pages_ = {-1, 0};
    if (tile < range_.end && piece_is_seen(tile))
      pages_ = page_entry(params_.batch, range_.table_start, first_token(tile));
    first_lane_ = 0;
  }

  NEREID_DEVICE void fetch(int stage) {
    if (!range_.is_empty()) {
      const int id = from_lane(pages_.value(), first_lane_ + lane_index() % pieces);
      const bool in_pool = id >= 0 && id < params_.pool.pages;
      const bool is_outside = hw::any(!in_pool && piece_is_seen(tile_));
      out_of_range_stages_ = (out_of_range_stages_ & ~(1U << stage)) | u32{is_outside} << stage;
      const int page = in_pool ? id : -1;  // Page -1 arrives as zeros.
      const Source source = {page, range_.first_key(tile_), range_.keys, kv_head_, slice_};
      if constexpr (USE_TMA) copy_by_tma(stage, source);
      tile_ += range_.loaders();
      first_lane_ += pieces;
      if (tile_ >= range_.end || first_lane_ == warp_size) look_up_pages();
      // Loads return in order, so a look-up after these would wait for the whole tile.
      if constexpr (!USE_TMA) copy_by_lanes(stage, source);
    }
    if constexpr (!USE_TMA) hw::commit_copies();
  }

  NEREID_DEVICE void copy_by_tma(int stage, const Source& source) {
    if (hw::elect_one()) barriers_[stage].arrive_expecting(sizeof(DecodeTile));
    for (int row = 0; row < BLOCK_WIDTH; row += piece) {
      const int page = source.page_at(row);
      const int token = static_cast<int>(static_cast<u32>(source.first_key + row) % PAGE_SIZE);
      if (!hw::elect_one()) continue;
      load_slabs<BLOCK_WIDTH, HEAD_DIM, KV_DTYPE>(stages_[stage].keys + row * line_bytes,
                                                  params_.k_map, {page, token, source.kv_head, 0},
                                                  barriers_[stage], hw::Reuse::none);
      load_slabs<BLOCK_WIDTH, slice_width, KV_DTYPE>(
          stages_[stage].values + row * line_bytes, params_.v_map,
          {page, token, source.kv_head, source.slice * slice_width}, barriers_[stage],
          hw::Reuse::none);
    }
  }

  NEREID_DEVICE void copy_by_lanes(int stage, const Source& source) {
    const auto in = [&](const Rows& pool) {
      return [&](int row) {
        const int page = source.page_at(row);
        const int key = source.first_key + row;
        return KvRow{
            pool.row<KV_DTYPE>(hw::max(page, 0), static_cast<u32>(key) % PAGE_SIZE, source.kv_head),
            page >= 0 && key >= source.keys.begin && key < source.keys.end};
      };
    };
    const Pool& pool = params_.pool;
    gather_tile<BLOCK_WIDTH, padded_keys, hw::Reuse::none>(stages_[stage].keys, pool.k, 0, HEAD_DIM,
                                                           in(pool.k));
    gather_tile<BLOCK_WIDTH, out_columns, hw::Reuse::none>(
        stages_[stage].values, pool.v, slices == 1 ? 0 : source.slice * slice_width, VALUE_DIM,
        in(pool.v));
  }

  const PagedParams& params_;
  const Ranges& ranges_;
  const int warp_;
  DecodeTile* const stages_;
  hw::Mbarrier* const barriers_;
  const int stages_in_use_;

  // What is fetched next.
  bool is_started_ = false;
  WorkRange range_;
  int kv_head_ = 0;
  int slice_ = 0;
  int tile_;
  Integers::Entry pages_ = {-1, 0};
  int first_lane_ = 0;  // Of those that hold the pages of `tile_`.

  // What is used next.
  int stage_ = 0;
  u32 phase_ = 0;
  u32 out_of_range_stages_ = 0;
};

}  // namespace nereid::kernel
