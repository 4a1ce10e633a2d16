// Deals a block one query tile, or a part of its keys, where there are too few tiles to fill the
// GPU. Such a block streams nothing, so its place in the workspace is free for its part. The last
// to finish merges the parts, and none waits for another.
#pragma once

#include "kernel_templates/attention/core/tile_scheduler.cuh"
#include "kernel_templates/paged/decode/mainloop.cuh"

namespace nereid::kernel {

/// It lives in shared memory.
class KeySplit {
 public:
  /// One thread calls it. It returns whether the block has a part.
  NEREID_DEVICE bool take_part(const StreamSchedule& schedule) {
    const bool has_part =
        schedule.roles().key_parts != 0 && schedule.block() >= schedule.roles().full_blocks;
    parts_ = has_part ? schedule.roles().key_parts : 0;
    if (!has_part) return false;
    const u32 place = schedule.block() - schedule.roles().full_blocks;
    rank_ = quotient(place, parts_);
    part_ = static_cast<int>(place - rank_ * parts_);
    first_block_ = schedule.block() - part_;
    return true;
  }

  /// Whether the block has only the tile of `rank`, or a part of it.
  [[nodiscard]] NEREID_DEVICE bool is_static() const { return parts_ != 0; }
  [[nodiscard]] NEREID_DEVICE bool shares_keys() const {
    return RAGGED && !INVARIANT && uniform(parts_) > 1;
  }
  [[nodiscard]] NEREID_DEVICE u32 rank() const { return rank_; }

  /// The warps that run the loop's schedule call it.
  NEREID_DEVICE void narrow(QueryTile& tile) {
    tile.narrow(uniform(part_), uniform(parts_));
    if (threadIdx.x == (USE_WGMMA ? decode_threads : 0)) tile_ = tile;
  }

  /// Where this block keeps a row of the tile.
  [[nodiscard]] NEREID_DEVICE Partial& own_partial(const PagedParams& params, int index) const {
    return partials_of(params, first_block_ + part_)[index / pack_rows];
  }

  /// The streaming warps call it, once the whole block has left the loop.
  NEREID_DEVICE void finish(const PagedParams& params) {
    if (threadIdx.x == 0) is_last_ = arrives_last(params.arrivals[first_block_], parts_ - 1);
    sync_consumers();
    if (!is_last_) return;
    constexpr int per_row = slice_width / 4 / wide_quads;
    const QueryTile tile = tile_;
    const float scale = remaining_scale(params.score, tile.sequence, tile.first_head) * log2_e;
    const int shares = (tile.end_query() - tile.first_query) * gqa_heads * per_row;
    NEREID_NO_UNROLL
    for (int share = static_cast<int>(threadIdx.x); share < shares; share += decode_threads) {
      const int index = share / per_row;
      const int column = share % per_row * 4;
      const auto part = [&](int i) {
        return partials_of(params, first_block_ + i)[index / pack_rows].get<wide_quads>(
            index % pack_rows, column);
      };
      store_columns(params.score, {params.out, false}, {params.lse, false}, tile.row(index),
                    tile.slice * slice_width + column,
                    merge<4>(part(0), tile.parts - 1, scale, [&](int i) { return part(i + 1); }));
    }
  }

 private:
  int parts_;
  int part_;
  u32 rank_;
  u32 first_block_;
  bool is_last_;
  QueryTile tile_;
};

}  // namespace nereid::kernel
