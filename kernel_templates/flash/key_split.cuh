// Lets the blocks of a cluster share one tile's keys, where there are too few tiles to fill the
// GPU. They merge through each other's shared memory, so it takes no workspace.
//
// Constants: SPLITS_KEYS (the launch may have clusters).
#pragma once

#include "kernel_templates/attention/merge.cuh"
#include "kernel_templates/attention/tile_schedule.cuh"
#include "kernel_templates/flash/params.h"

namespace nereid::kernel {

class KeySplit {
 public:
  using Part = PartialTile<TILE_HEIGHT>;

  /// `part` lies over the loop's tiles.
  NEREID_DEVICE KeySplit(const FlashParams& params, Part& part) : params_(params), part_(part) {}

  [[nodiscard]] NEREID_DEVICE bool is_on() const { return SPLITS_KEYS && params_.key_splits > 1; }
  [[nodiscard]] NEREID_DEVICE u32 cluster() const { return blockIdx.x / params_.key_splits; }

  NEREID_DEVICE void narrow(QueryTile& tile) const { tile.narrow(rank(), params_.key_splits); }

  template <int Interleave>
  NEREID_DEVICE void keep(const QueryTile& tile, int index, int which,
                          const float (&accumulator)[out_columns / 2], Mass mass) {
    hw::barrier_sync(15, threads);  // Other warps may still be reading the tiles.
    if (tile.row(index).exists()) part_.take<Interleave>(index, accumulator, which, mass);
    tile_ = tile;
  }

  /// Every thread calls it after the loop. Each block finishes some of the rows.
  NEREID_DEVICE void finish() const {
    hw::sync_cluster();
    constexpr int per_row = slice_width / 4;
    const int shares = (tile_.end_query() - tile_.first_query) * pack_heads * per_row;
    NEREID_NO_UNROLL
    for (int share = rank() * threads + static_cast<int>(threadIdx.x); share < shares;
         share += params_.key_splits * threads) {
      const int index = share / per_row;
      const int column = share % per_row * 4;
      const QueryRow row = tile_.row(index);
      const auto part = [&](int block) { return hw::in_block(part_, block).get<1>(index, column); };
      const float scale = remaining_scale(params_.score, row.sequence, row.head) * log2_e;
      store_columns(params_.score, {params_.out, !PACKED}, {params_.lse, !PACKED}, row,
                    tile_.slice * slice_width + column,
                    merge<most_cluster_blocks - 1>(part(0), tile_.parts - 1, scale,
                                                   [&](int i) { return part(i + 1); }));
    }
    hw::sync_cluster();  // The others may still be reading this block's part.
  }

 private:
  static constexpr int threads = NUM_WARPS * warp_size;

  [[nodiscard]] NEREID_DEVICE int rank() const {
    return static_cast<int>(blockIdx.x % params_.key_splits);
  }

  const FlashParams& params_;
  Part& part_;
  QueryTile tile_ = {};  // Only the consumers learn it.
};

}  // namespace nereid::kernel
