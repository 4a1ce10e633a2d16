// Lets the blocks of a cluster share one tile's keys, where the last round has too few tiles to
// fill the GPU. They merge through each other's shared memory, so it takes no workspace.
//
// Constants: SPLITS_KEYS (the launch may have clusters).
#pragma once

#include "kernel_templates/attention/core/split_kv.cuh"
#include "kernel_templates/attention/core/tile_scheduler.cuh"
#include "kernel_templates/flash/params.h"

namespace nereid::kernel {

class KeySplit {
 public:
  using Part = PartialTile<TILE_HEIGHT>;

  /// Both are in shared memory: `part` lies over the loop's tiles, and `tile` starts empty.
  NEREID_DEVICE KeySplit(const FlashParams& params, Part& part, QueryTile& tile)
      : params_(params), part_(part), tile_(tile) {}

  [[nodiscard]] NEREID_DEVICE bool is_on() const { return SPLITS_KEYS && params_.key_splits > 1; }

  /// The rank of this block's tile in the round that starts at `first`.
  [[nodiscard]] NEREID_DEVICE u32 rank_in_wave(u32 first) const {
    return first + (first == params_.whole_tiles ? blockIdx.x / params_.key_splits : blockIdx.x);
  }

  /// The warp that runs the schedule calls it.
  NEREID_DEVICE void narrow(QueryTile& tile, u32 rank) const {
    if (rank < params_.whole_tiles) return;
    tile.narrow(place(), params_.key_splits);
    if (lane_index() == 0) tile_ = tile;
  }

  template <int Interleave>
  NEREID_DEVICE void keep(const QueryTile& tile, int index, int which,
                          const float (&accumulator)[out_columns / 2], SoftmaxState state) const {
    sync_consumers();  // Other warps may still be reading the tiles.
    if (tile.row(index).exists()) part_.take<Interleave>(index, accumulator, which, state);
  }

  /// Every thread calls it after the loop.
  template <bool IsConsumer>
  NEREID_DEVICE void finish() const {
    if constexpr (SPLITS_KEYS) {
      if (!is_on()) return;
      hw::sync_cluster();
      if constexpr (IsConsumer) merge_own_rows();
      hw::sync_cluster();  // The others may still be reading this block's part.
    }
  }

 private:
  static constexpr int threads = NUM_WARPS * warp_size;

  NEREID_DEVICE void merge_own_rows() const {
    const QueryTile tile = tile_;
    constexpr int per_row = slice_width / 4 / wide_quads;
    const int shares = (tile.end_query() - tile.first_query) * gqa_heads * per_row;
    NEREID_NO_UNROLL
    for (int share = place() * threads + static_cast<int>(threadIdx.x); share < shares;
         share += params_.key_splits * threads) {
      const int index = share / per_row;
      const int column = share % per_row * 4;
      const QueryRow row = tile.row(index);
      const auto part = [&](int block) {
        return hw::in_block(part_, block).get<wide_quads>(index, column);
      };
      const float scale = remaining_scale(params_.score, row.sequence, row.head) * log2_e;
      store_columns(params_.score, {params_.out, !PACKED}, {params_.lse, !PACKED}, row,
                    tile.slice * slice_width + column,
                    merge<3>(part(0), tile.parts - 1, scale, [&](int i) { return part(i + 1); }));
    }
  }

  [[nodiscard]] NEREID_DEVICE int place() const {
    return static_cast<int>(blockIdx.x % params_.key_splits);
  }

  const FlashParams& params_;
  Part& part_;
  QueryTile& tile_;
};

}  // namespace nereid::kernel
