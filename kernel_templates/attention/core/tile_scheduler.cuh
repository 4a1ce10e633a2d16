// How the queries of a job are cut into tiles, and in what order blocks take them.
//
// Tiles are ranked section by section, a section being the heads whose keys fit in L2 together,
// and within one from the longest to the shortest. The job hands out the ranks: dynamically from a
// counter, or statically. Which block computes a tile does not change its bits.
#pragma once

#include "kernel_templates/attention/core/job.cuh"

namespace nereid::kernel {

template <Scheduling Job>
class TileScheduler {
 public:
  NEREID_DEVICE explicit TileScheduler(const Job& job) : job_(job) {}

  /// A whole warp calls it, with rising ranks.
  NEREID_DEVICE QueryTile tile_at(u32 rank) {
    QueryTile tile = {};
    u32 kv_heads = job_.kv_heads();
    u32 within = job_.tile_of(rank);
    if constexpr (Job::is_ragged) {
      if (!find_sequence(within, tile)) return finish(rank, first_rank_);
    } else {
      tile = job_.sequence_at(0);
      kv_heads *= job_.sequences();  // Sequences of one length are ranked as more heads.
      const u32 tiles = kv_heads * tiles_per_kv_head(tile.sequence.queries);
      if (rank >= tiles) return finish(rank, tiles);
    }
    place(tile, within, kv_heads);
    job_.complete(tile, rank);
    return tile;
  }

 private:
  static constexpr u32 tiles_across = GROUP / gqa_heads * slices;  // Per KV head, for one query.

  static NEREID_DEVICE u32 tiles_per_kv_head(int queries) {
    return ceil_div<u32>(queries, tile_tokens) * tiles_across;
  }

  [[nodiscard]] NEREID_DEVICE QueryTile finish(u32 rank, u32 tiles) const {
    job_.finish(rank, tiles);
    return {};
  }

  /// Walks on, 32 sequences at a time, and makes `rank` count from the one that holds it.
  NEREID_DEVICE bool find_sequence(u32& rank, QueryTile& tile) {
    for (; first_sequence_ < job_.sequences(); first_sequence_ += warp_size) {
      const int index = first_sequence_ + lane_index();
      const int queries = index < job_.sequences() ? job_.sequence_at(index).sequence.queries : 0;
      const u32 own = job_.kv_heads() * tiles_per_kv_head(queries);
      const u32 through_own = first_rank_ + running_sum(own);
      const u32 owners = hw::ballot(own != 0 && through_own > rank);
      if (owners != 0) {
        const int owner = lowest_bit(owners);
        rank -= from_lane(through_own - own, owner);
        tile = job_.sequence_at(first_sequence_ + owner);
        return true;
      }
      first_rank_ = from_lane(through_own, warp_size - 1);
    }
    return false;
  }

  NEREID_DEVICE void place(QueryTile& tile, u32 rank, u32 kv_heads) const {
    constexpr u32 keys_in_l2 = (16 << 20) / ((HEAD_DIM + VALUE_DIM) * kv_bytes);
    constexpr bool even = !CAUSAL && !WINDOW && !UserFunction::has_range;
    const u32 tiles_per_head = tiles_per_kv_head(tile.sequence.queries);
    // Uneven tiles need several waves in a section, or its short ones could not fill in beside its
    // long ones. What is left over makes the first section, not the last.
    u32 first_head = 0;
    u32 end_head = kv_heads;
    if (even || tiles_per_head * kv_heads > 4 * gridDim.x) {  // A short launch saves the divisions.
      const u32 section_heads = even ? 1
                                     : hw::max(keys_in_l2 / hw::max(tile.sequence.keys, 1),
                                               ceil_div(4 * gridDim.x, tiles_per_head));
      end_head -= (kv_heads - 1 - rank / tiles_per_head) / section_heads * section_heads;
      first_head = end_head - hw::min(section_heads, end_head);
    }
    const u32 across = (end_head - first_head) * tiles_across;
    const u32 within = rank - first_head * tiles_per_head;
    tile.first_query =
        static_cast<int>(tiles_per_head / tiles_across - 1 - within / across) * tile_tokens;

    const u32 column = first_head * tiles_across + within % across;
    const u32 head = column / slices * gqa_heads;
    const u32 heads = job_.kv_heads() * GROUP;
    tile.slice = static_cast<int>(column % slices);
    tile.first_head = static_cast<int>(Job::is_ragged ? head : head % heads);
    if constexpr (!Job::is_ragged) tile.sequence.index = static_cast<int>(head / heads);
  }

  const Job& job_;
  int first_sequence_ = 0;
  u32 first_rank_ = 0;  // Of that sequence.
};

}  // namespace nereid::kernel
