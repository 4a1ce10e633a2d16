// Tells the main loops where contiguous queries, keys and outputs are.
//
// Constants: PACKED and SPLITS_KEYS (the tail wave may take split-KV, a cluster to a tile).
#pragma once

#include "kernel_templates/attention/hopper/query_copy.cuh"
#include "kernel_templates/flash/params.h"

namespace nereid::kernel {

class FlashJob {
 public:
  static constexpr bool is_ragged = PACKED;

  /// Both are in shared memory: `part` lies over the main loop's tiles, and `split_tile` is empty.
  NEREID_DEVICE FlashJob(const FlashParams& params, PartialRow* part, QueryTile& split_tile)
      : params_(params), store_{part}, split_tile_(split_tile) {}

  [[nodiscard]] NEREID_DEVICE const ScoreParams& score() const { return params_.score; }
  [[nodiscard]] NEREID_DEVICE int kv_heads() const { return params_.kv_heads; }
  [[nodiscard]] NEREID_DEVICE int sequences() const { return params_.sequences; }

  // The schedule.

  /// A sequence whose offsets are out of range gives NaN.
  [[nodiscard]] NEREID_DEVICE QueryTile sequence_at(int index) const {
    QueryTile tile = {};
    if constexpr (PACKED) {
      const int begin = params_.key_offsets[index];
      const int end = params_.key_offsets[index + 1];
      tile.sequence = packed_queries(params_.query_offsets, index, params_.queries);
      const bool valid =
          tile.sequence.keys == 0 && begin >= 0 && begin <= end && end <= params_.keys;
      tile.sequence.keys = valid ? end - begin : -1;
      tile.key_start = valid ? begin : 0;
    }
    restore_constants(tile);
    return tile;
  }

  static NEREID_DEVICE u32 tile_of(u32 rank) { return rank; }

  NEREID_DEVICE void complete(QueryTile& tile, u32 rank) const {
    tile.seen = tile.find_seen_keys(score());
    if (!splits() || rank < params_.whole_tiles) return;
    tile.narrow(static_cast<int>(blockIdx.x % params_.key_splits), params_.key_splits);
    if (lane_index() == 0) split_tile_ = tile;
  }

  static NEREID_DEVICE KeyTiles key_tiles(const QueryTile& tile) {
    constexpr bool starts_at_first_key = !WINDOW && !UserFunction::has_range && !SPLITS_KEYS;
    return {tile.walk().index, starts_at_first_key ? 0 : tile.walk().lowest};
  }

  NEREID_DEVICE void restore_constants(QueryTile& tile) const {
    if constexpr (!PACKED) tile.sequence = {tile.sequence.index, 0, params_.queries, params_.keys};

    if constexpr (slices == 1) tile.slice = 0;
  }

  [[nodiscard]] NEREID_DEVICE u32 first_rank() const {
    return splits() ? rank_in_wave(0) : blockIdx.x;
  }

  [[nodiscard]] NEREID_DEVICE u32 rank_after(u32 rank) const {
    if (splits()) return rank_in_wave(rank - rank % gridDim.x + gridDim.x);
    if (params_.tickets != nullptr) return gridDim.x + hw::take_ticket(params_.tickets);
    return rank + 2 * (gridDim.x - rank % gridDim.x) - 1;  // Static, back and forth.
  }

  /// Each tile takes one ticket, so whoever took the last can clear the counter.
  NEREID_DEVICE void finish(u32 rank, u32 tiles) const {
    if (params_.tickets != nullptr && rank + 1 == gridDim.x + tiles && lane_index() == 0)
      *params_.tickets = 0;
  }

  // Rows.

  static NEREID_DEVICE QueryRow row(const QueryTile& tile, int index) { return tile.row(index); }
  [[nodiscard]] NEREID_DEVICE RowFinder queries() const { return {params_.q, !PACKED}; }

  template <int Interleave>
  NEREID_DEVICE void store(const QueryTile& tile, int index,
                           const float (&accumulator)[out_columns / 2],
                           const SoftmaxState (&states)[2]) const {
    NEREID_UNROLL
    for (int which = 0; which < 2; ++which) {
      if (SPLITS_KEYS && tile.parts != 0) {
        sync_consumers();  // Other warps may still be reading the tiles.
        if (tile.row(index + 8 * which).exists())
          store_.own[index + 8 * which].take<Interleave>(accumulator, which, states[which]);
      } else {
        store_row<Interleave>(score(), {params_.out, !PACKED}, {params_.lse, !PACKED},
                              tile.row(index + 8 * which), tile.slice, accumulator, which,
                              states[which]);
      }
    }
  }

  /// Every thread calls it after the main loop.
  template <bool IsConsumer>
  NEREID_DEVICE void finish_split() const {
    if (!splits()) return;
    hw::sync_cluster();
    if constexpr (IsConsumer && SPLITS_KEYS) {
      const u32 blocks = params_.key_splits;
      QueryTile(split_tile_)
          .finish_split(store_, Worker::of_block(blockIdx.x % blocks, blocks), score(),
                        {params_.out, !PACKED}, {params_.lse, !PACKED});
    }
    hw::leave_cluster();
  }

  // Loads for the mma.sync and f32 main loops.

  [[nodiscard]] NEREID_DEVICE const Rows& k() const { return params_.k; }
  [[nodiscard]] NEREID_DEVICE const Rows& v() const { return params_.v; }

  struct KeyRows {
    const KV_DTYPE* first;
    i64 stride;
    int keys;

    [[nodiscard]] NEREID_DEVICE KvRow at(int first_key, int row) const {
      return {first + static_cast<u32>(first_key + row) * stride, row < keys - first_key};
    }
  };

  static NEREID_DEVICE KeyRows key_rows(const QueryTile& tile, const Rows& rows) {
    return {rows.row<KV_DTYPE>(batch_of(tile), tile.key_start, tile.kv_head()), rows.token_stride,
            tile.sequence.keys};
  }

  // Loads for the Hopper main loop.

  /// Where the tile is known before the prior grid has ended, L2 can fetch it meanwhile.
  NEREID_DEVICE void expect_first_tile(const QueryTile& tile) const {
    if (PACKED || UserFunction::has_range) return;
    prefetch_query_box(params_.q_map, queries_of(tile), tile.first_head);
    if (!hw::elect_one()) return;
    const int batch = tile.sequence.index;
    const int key = tile.key_tiles().last() * TILE_WIDTH;
    prefetch_slabs<HEAD_DIM, KV_DTYPE>(params_.k_map, {batch, key, tile.kv_head(), 0});
    prefetch_slabs<slice_width, KV_DTYPE>(params_.v_map,
                                          {batch, key, tile.kv_head(), tile.slice * slice_width});
  }

  static NEREID_DEVICE void expect_queries(const QueryTile& /*tile*/) {}

  NEREID_DEVICE void load_queries(const QueryTile& tile, u8* to, hw::Mbarrier& full) const {
    load_query_box(to, params_.q_map, queries_of(tile), tile.first_head, full);
  }

  template <class Stage>
  NEREID_DEVICE void load_keys(const QueryTile& tile, int first_key, u8* to, Stage stage) const {
    load_tokens<HEAD_DIM>(tile, first_key, to, params_.k_map, 0, stage());
  }

  template <class Stage>
  NEREID_DEVICE void load_values(const QueryTile& tile, int first_key, u8* to,
                                 hw::Mbarrier& /*spare*/, Stage stage) const {
    load_tokens<slice_width>(tile, first_key, to, params_.v_map, tile.slice * slice_width, stage());
  }

 private:
  [[nodiscard]] NEREID_DEVICE bool splits() const { return SPLITS_KEYS && params_.key_splits > 1; }

  /// The rank of this block's tile in the wave that starts at `first`.
  [[nodiscard]] NEREID_DEVICE u32 rank_in_wave(u32 first) const {
    return first + (first == params_.whole_tiles ? blockIdx.x / params_.key_splits : blockIdx.x);
  }

  static NEREID_DEVICE int batch_of(const QueryTile& tile) {
    return PACKED ? 0 : tile.sequence.index;
  }

  [[nodiscard]] NEREID_DEVICE BoxStart queries_of(const QueryTile& tile) const {
    return PACKED ? BoxStart::of_packed_queries(tile, params_.queries)
                  : BoxStart{tile.sequence.index, tile.first_query};
  }

  template <int Columns>
  NEREID_DEVICE void load_tokens(const QueryTile& tile, int first_key, const u8* to,
                                 const hw::TensorMap& map, int column, hw::Mbarrier& full) const {
    const int keys = hw::max(tile.sequence.keys, 0);
    const BoxStart start = PACKED ? BoxStart::packed(params_.keys, tile.key_start, keys, first_key)
                                  : BoxStart{tile.sequence.index, first_key};
    if (!hw::elect_one()) return;
    full.arrive_expecting(tile_bytes(TILE_WIDTH, Columns * kv_bytes));
    load_slabs<TILE_WIDTH, Columns, KV_DTYPE>(
        to, map, {start.outer, start.token, tile.kv_head(), column}, full, hw::Reuse::likely);
  }

  const FlashParams& params_;
  ClusterStore store_;
  QueryTile& split_tile_;
};

}  // namespace nereid::kernel
