// Which tiles of queries a block takes, and in what order.
//
// Tiles are ranked section by section, a section being the heads whose keys fit in L2 together,
// and within one from the longest to the shortest. A block that has finished a tile draws the next
// rank from a counter. Which block computes a tile does not change its bits.
#pragma once

#include "kernel_templates/attention/output.cuh"
#include "kernel_templates/flash/params.h"
#include "kernel_templates/hw/memory.cuh"

namespace nereid::kernel {

constexpr int pack_heads = heads_per_pack(GROUP);
constexpr int tile_tokens = BLOCK_HEIGHT / pack_heads;

struct QueryTile {
  Sequence sequence;
  int query_start;  // Of the sequence, in a packed batch.
  int key_start;
  int first_head;
  int first_query;
  int slice;
  TileRange key_tiles;  // There are none once the block has no more work.

  /// For a copy that came through memory: what is the same for all tiles then needs no register.
  NEREID_DEVICE void drop_what_is_known(const FlashParams& params) {
    if constexpr (!PACKED) {
      sequence = {sequence.index, params.queries, params.keys};
      query_start = 0;
    }
    if constexpr (slices == 1) slice = 0;
  }

  [[nodiscard]] NEREID_DEVICE int batch() const { return PACKED ? 0 : sequence.index; }
  [[nodiscard]] NEREID_DEVICE int kv_head() const { return first_head / GROUP; }

  [[nodiscard]] NEREID_DEVICE QueryRow row(int index) const {
    return {first_head + index % pack_heads, first_query + index / pack_heads};
  }

  /// Writes one of a thread's two rows, which is row `index` of the tile.
  template <int Interleave>
  NEREID_DEVICE void store(const FlashParams& params, int index, int which,
                           const float (&accumulator)[out_columns / 2], Mass mass) const {
    const auto [head, query] = row(index);
    store_row<Interleave>(params.out, params.lse, batch(), query_start + query, head, slice,
                          query < sequence.queries, accumulator, which,
                          RowEnd(params.score, sequence, head, mass));
  }
};

class FlashSchedule {
 public:
  static constexpr bool reads_memory = PACKED || user::has_range;

  NEREID_DEVICE explicit FlashSchedule(const FlashParams& params) : params_(params) {}

  /// One thread calls it after each tile. A block's first rank is its own index.
  [[nodiscard]] NEREID_DEVICE u32 draw_after(u32 rank) const {
    if (params_.tickets != nullptr) return gridDim.x + hw::take_ticket(params_.tickets);
    return rank + 2 * (gridDim.x - rank % gridDim.x) - 1;  // Dealt back and forth.
  }

  /// A whole warp calls it, with rising ranks.
  NEREID_DEVICE QueryTile tile_at(u32 rank) {
    QueryTile tile = {};
    u32 kv_heads = params_.kv_heads;
    if constexpr (PACKED) {
      if (!find_sequence(rank, tile)) return finish(rank, first_rank_);
    } else {
      tile.sequence = {0, params_.queries, params_.keys};
      kv_heads *= params_.sequences;  // Sequences of one length are ranked as more heads.
      const u32 tiles = kv_heads * tiles_per_kv_head(params_.queries);
      if (rank >= tiles) return finish(rank, tiles);
    }
    place(tile, rank, kv_heads);
    tile.key_tiles = TileRange::covering(keys_seen_by(tile));
    return tile;
  }

 private:
  static constexpr u32 packs_per_kv_head = GROUP / pack_heads * slices;

  static NEREID_DEVICE u32 tiles_per_kv_head(int queries) {
    return ceil_div<u32>(queries, tile_tokens) * packs_per_kv_head;
  }

  /// There is one draw for each tile, so whoever made the last can clear the counter.
  [[nodiscard]] NEREID_DEVICE QueryTile finish(u32 rank, u32 tiles) const {
    if (params_.tickets != nullptr && rank + 1 == gridDim.x + tiles && lane_index() == 0)
      *params_.tickets = 0;
    return {};
  }

  /// Offsets are cut to the tensors. A sequence whose key offsets needed that gives NaN.
  [[nodiscard]] NEREID_DEVICE QueryTile packed_sequence(int index) const {
    QueryTile tile = {};
    if (index >= params_.sequences) return tile;
    const auto cut = [&](int offset) { return hw::min(hw::max(offset, 0), params_.queries); };
    const int key_start = params_.key_offsets[index];
    const int key_end = params_.key_offsets[index + 1];
    const bool sound = key_start >= 0 && key_start <= key_end && key_end <= params_.keys;
    tile.query_start = cut(params_.query_offsets[index]);
    tile.key_start = sound ? key_start : 0;
    tile.sequence = {index, hw::max(cut(params_.query_offsets[index + 1]) - tile.query_start, 0),
                     sound ? key_end - key_start : -1};
    return tile;
  }

  /// Walks on, 32 sequences at a time, and makes `rank` count from the one that holds it.
  NEREID_DEVICE bool find_sequence(u32& rank, QueryTile& tile) {
    for (; first_sequence_ < params_.sequences; first_sequence_ += warp_size) {
      const int queries = packed_sequence(first_sequence_ + lane_index()).sequence.queries;
      const u32 own = params_.kv_heads * tiles_per_kv_head(queries);
      const u32 through_own = first_rank_ + running_sum(own);
      const int owner = hw::count_bits(hw::ballot(through_own <= rank));
      if (owner < warp_size) {
        rank -= from_lane(through_own - own, owner);
        tile = packed_sequence(first_sequence_ + owner);
        return tile.sequence.queries != 0;
      }
      first_rank_ = from_lane(through_own, warp_size - 1);
    }
    return false;
  }

  NEREID_DEVICE void place(QueryTile& tile, u32 rank, u32 kv_heads) const {
    constexpr u32 keys_in_l2 = (16 << 20) / ((HEAD_DIM + VALUE_DIM) * kv_bytes);
    constexpr bool even = !CAUSAL && !WINDOW && !user::has_range;
    const u32 tiles_per_head = tiles_per_kv_head(tile.sequence.queries);
    // Uneven tiles need several rounds of the grid in a section, or its short ones could not fill
    // in beside its long ones. What is left over makes the first section, not the last.
    const u32 section_heads = even ? 1
                                   : hw::max(keys_in_l2 / hw::max(tile.sequence.keys, 1),
                                             ceil_div(4 * gridDim.x, tiles_per_head));
    const u32 end_head =
        kv_heads - (kv_heads - 1 - rank / tiles_per_head) / section_heads * section_heads;
    const u32 first_head = end_head - hw::min(section_heads, end_head);
    const u32 packs = (end_head - first_head) * packs_per_kv_head;
    const u32 within = rank - first_head * tiles_per_head;
    tile.first_query =
        static_cast<int>(tiles_per_head / packs_per_kv_head - 1 - within / packs) * tile_tokens;

    const u32 pack = first_head * packs_per_kv_head + within % packs;
    const u32 head = pack / slices * pack_heads;
    const u32 heads = params_.kv_heads * GROUP;
    tile.slice = static_cast<int>(pack % slices);
    tile.first_head = static_cast<int>(PACKED ? head : head % heads);
    if constexpr (!PACKED) tile.sequence.index = static_cast<int>(head / heads);
  }

  [[nodiscard]] NEREID_DEVICE KeyRange keys_seen_by(const QueryTile& tile) const {
    const auto seen = [&](int query) { return visible_keys(params_.score, tile.sequence, query); };
    const int last = hw::min(tile.first_query + tile_tokens, tile.sequence.queries) - 1;
    if constexpr (!user::has_range) return {seen(tile.first_query).begin, seen(last).end};
    KeyRange all = {tile.sequence.keys, 0};
    for (int query = tile.first_query + lane_index(); query <= last; query += warp_size) {
      const KeyRange own = seen(query);
      if (own.begin < own.end) all = {hw::min(all.begin, own.begin), hw::max(all.end, own.end)};
    }
    return {hw::warp_min(all.begin), hw::warp_max(all.end)};
  }

  const FlashParams& params_;

  int first_sequence_ = 0;
  u32 first_rank_ = 0;  // Of that sequence.
};

}  // namespace nereid::kernel
