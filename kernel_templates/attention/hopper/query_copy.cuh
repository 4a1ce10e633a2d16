// Brings a tile's queries to the Hopper main loop, by TMA. A whole warp calls each function.
#pragma once

#include "kernel_templates/attention/core/tile_scheduler.cuh"

namespace nereid::kernel {

/// Where a box starts, on the two outer axes of a map.
struct BoxStart {
  int outer;
  int token;

  /// What follows a packed sequence may be NaN, so it must arrive as zeros. The launcher's map has
  /// two token axes with one stride. The outer one slides the end of the inner one, where TMA stops
  /// reading, onto the end of the sequence.
  static NEREID_DEVICE BoxStart packed(int all_tokens, int start, int length, int token) {
    return {start + length, all_tokens - length + token};
  }

  static NEREID_DEVICE BoxStart of_packed_queries(const QueryTile& tile, int all_queries) {
    return packed(all_queries, tile.sequence.start, tile.sequence.queries, tile.first_query);
  }
};

NEREID_DEVICE void prefetch_query_box(const hw::TensorMap& map, BoxStart start, int first_head) {
  if (hw::elect_one())
    prefetch_slabs<HEAD_DIM, DTYPE>(map, {start.outer, start.token, first_head, 0});
}

NEREID_DEVICE void load_query_box(u8* to, const hw::TensorMap& map, BoxStart start, int first_head,
                                  hw::Mbarrier& full) {
  constexpr int row_bytes = HEAD_DIM * sizeof(DTYPE);
  // TMA leaves out the padding, where stray values would keep raising the softmax's alarm.
  if constexpr (tile_rows < TILE_HEIGHT)
    clear_rows_outside<TILE_HEIGHT, row_bytes>(to, 0, tile_rows);
  if (!hw::elect_one()) return;
  full.arrive_expecting(tile_bytes(tile_rows, row_bytes));
  load_slabs<TILE_HEIGHT, HEAD_DIM, DTYPE>(to, map, {start.outer, start.token, first_head, 0}, full,
                                           hw::Reuse::none);
}

}  // namespace nereid::kernel
