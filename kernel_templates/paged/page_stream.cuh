// Brings one warp's tiles of keys and values from the pool, NUM_STAGES ahead of their use.
#pragma once

#include "kernel_templates/hw/memory.cuh"
#include "kernel_templates/hw/tma.cuh"
#include "kernel_templates/paged/schedule.cuh"

namespace nereid::kernel {

constexpr int piece = piece_tokens(PAGE_SIZE, BLOCK_WIDTH);
constexpr int pieces = BLOCK_WIDTH / piece;
constexpr int slabs = ceil_div(HEAD_DIM, slab_columns);

struct KeyValueTile {
  u8 keys[tile_bytes(BLOCK_WIDTH, HEAD_DIM)];
  u8 values[tile_bytes(BLOCK_WIDTH, HEAD_DIM)];
};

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

  NEREID_DEVICE const KeyValueTile& wait() {
    if constexpr (USE_TMA) {
      barriers_[stage_].wait(lap_);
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
  [[nodiscard]] NEREID_DEVICE int first_token() const {
    return tile_ * BLOCK_WIDTH + lane_index() % pieces * piece;
  }

  /// Runs one tile ahead of `fetch`, which hides the latency of the block table.
  NEREID_DEVICE void look_up_page() {
    while (tile_ >= span_.end && !span_.is_empty()) {
      span_ = schedule_.after(span_);
      tile_ = warp_;
    }
    page_ = -1;
    if (first_token() < span_.length) {
      page_ =
          params_.block_table[span_.sequence * params_.table_stride + first_token() / PAGE_SIZE];
    }
  }

  NEREID_DEVICE void fetch(int stage) {
    if (!span_.is_empty()) {
      const bool in_pool = page_ >= 0 && page_ < params_.pool.pages;
      // The vote also keeps the copy from overtaking a lane that still reads the stage.
      const bool wild = hw::any(!in_pool && first_token() < span_.length);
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
    const auto copy = [&](const u8* tile, const hw::TensorMap& map) {
      NEREID_UNROLL
      for (int column = 0; column < HEAD_DIM; column += slab_columns) {
        hw::tma_load(hw::shared_address(tile) +
                         tile_offset(BLOCK_WIDTH, lane_index() % pieces * piece, column),
                     map, {page, first_token() % PAGE_SIZE, span_.kv_head(), column},
                     barriers_[stage], EVICT ? hw::Reuse::none : hw::Reuse::likely);
      }
    };
    copy(stages_[stage].keys, params_.k_map);
    copy(stages_[stage].values, params_.v_map);
  }

  NEREID_DEVICE void copy_by_lanes(int stage, int own_page) {
    constexpr int chunks_per_row = HEAD_DIM / 8;
    NEREID_UNROLL
    for (int first = 0; first < BLOCK_WIDTH * chunks_per_row; first += warp_size) {
      const int row = (first + lane_index()) / chunks_per_row;
      const int column = (first + lane_index()) % chunks_per_row * 8;
      const int page = pieces == 1 ? own_page : from_lane(own_page, row / piece);
      const int token = (tile_ * BLOCK_WIDTH + row) % PAGE_SIZE;
      const auto copy = [&](const u8* tile, const Rows& pool) {
        hw::copy_async(
            hw::shared_address(tile) + hw::swizzled(tile_offset(BLOCK_WIDTH, row, column)),
            pool.row<DTYPE>(hw::max(page, 0), token, span_.kv_head()) + column, page >= 0);
      };
      copy(stages_[stage].keys, params_.pool.k);
      copy(stages_[stage].values, params_.pool.v);
    }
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
