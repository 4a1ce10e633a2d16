// Brings one warp's tiles of keys and values from the pool, NUM_STAGES ahead of their use.
#pragma once

#include "kernel_templates/attention/tile_copy.cuh"
#include "kernel_templates/hw/tma.cuh"
#include "kernel_templates/paged/schedule.cuh"

namespace nereid::kernel {

constexpr int piece = piece_tokens(PAGE_SIZE, BLOCK_WIDTH);
constexpr int pieces = BLOCK_WIDTH / piece;

/// The warps of a block take the tiles of each span in turn.
class PageStream {
 public:
  NEREID_DEVICE PageStream(const DecodeParams& params, const DecodeSchedule& schedule, int warp,
                           KeyValueTile* stages, hw::Mbarrier* barriers)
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

  /// Gives the next tile, which starts at `first_key`. Values outside `keys` are zeros: a weight of
  /// 0 is not enough for them, since stale memory may hold NaN.
  NEREID_DEVICE const KeyValueTile& wait(KeyRange keys, int first_key) {
    if constexpr (USE_TMA) {
      barriers_[stage_].wait(lap_);
      if (first_key < keys.begin || first_key + BLOCK_WIDTH > keys.end) {
        clear_values_outside({keys.begin - first_key, keys.end - first_key});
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
  NEREID_DEVICE void clear_values_outside(KeyRange rows) {
    auto* chunks = reinterpret_cast<hw::Vector<u32, 4>*>(stages_[stage_].values);
    NEREID_NO_UNROLL
    for (int chunk = lane_index(); chunk < tile_shape.value_bytes(BLOCK_WIDTH) / 16;
         chunk += warp_size) {
      const int row = chunk / 8 % BLOCK_WIDTH;
      if (row < rows.begin || row >= rows.end) chunks[chunk] = {};
    }
    hw::fence_async_proxy();
    hw::sync_warp();
  }

  /// Lane i looks after piece i % pieces.
  [[nodiscard]] NEREID_DEVICE u32 first_token() const {
    return span_.first_key(tile_) + lane_index() % pieces * piece;
  }

  /// The table need not be valid elsewhere, so an engine can free pages that have left a window.
  [[nodiscard]] NEREID_DEVICE bool piece_is_seen() const {
    const int first = static_cast<int>(first_token());
    return hw::max(first, span_.keys.begin) < hw::min(first + piece, span_.keys.end);
  }

  /// Runs one tile ahead of `fetch`, which hides the latency of the block table.
  NEREID_DEVICE void look_up_page() {
    while (tile_ >= span_.end && !span_.is_empty()) {
      span_ = schedule_.after(span_);
      tile_ = warp_;
    }
    page_ = -1;
    if (piece_is_seen()) {
      page_ =
          params_
              .block_table[span_.sequence.index * params_.table_stride + first_token() / PAGE_SIZE];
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
    barriers_[stage].arrive_expecting(sizeof(KeyValueTile) / pieces);
    const auto copy = [&](const u8* tile, const hw::TensorMap& map, int first_column, int columns) {
      NEREID_UNROLL
      for (int byte = 0; byte < columns * kv_bytes; byte += line_bytes) {
        hw::tma_load(hw::shared_address(tile) +
                         tile_offset(BLOCK_WIDTH, lane_index() % pieces * piece, byte),
                     map,
                     {page, static_cast<int>(first_token() % PAGE_SIZE), span_.kv_head(),
                      first_column + byte / kv_bytes},
                     barriers_[stage], hw::Reuse::none);
      }
    };
    copy(stages_[stage].keys, params_.k_map, 0, HEAD_DIM);
    copy(stages_[stage].values, params_.v_map, span_.slice() * slice_width, slice_width);
  }

  NEREID_DEVICE void copy_by_lanes(int stage, int own_page) {
    copy_keys_and_values<warp_size>(
        stages_[stage], lane_index(), params_.pool.k, params_.pool.v, span_.slice(),
        [&](const Rows& pool, int row) {
          const int page = pieces == 1 ? own_page : from_lane(own_page, row / piece);
          const int key = span_.first_key(tile_) + row;
          return SourceRow{pool.row<KV_DTYPE>(hw::max(page, 0), static_cast<u32>(key) % PAGE_SIZE,
                                              span_.kv_head()),
                           page >= 0 && key >= span_.keys.begin && key < span_.keys.end};
        });
  }

  const DecodeParams& params_;
  const DecodeSchedule& schedule_;
  const int warp_;
  KeyValueTile* const stages_;
  hw::Mbarrier* const barriers_;

  // What is fetched next.
  Span span_;
  int tile_;
  int page_ = -1;

  // What is used next.
  int stage_ = 0;
  u32 lap_ = 0;
  u32 wild_stages_ = 0;
};

}  // namespace nereid::kernel
