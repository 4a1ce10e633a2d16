// A block's unit of work in a main loop.
//
// Constants: TILE_HEIGHT (query rows), TILE_WIDTH (keys) and TILE_STAGES.
#pragma once

#include "kernel_templates/attention/core/kv_tile.cuh"
#include "kernel_templates/attention/core/split_kv.cuh"
#include "kernel_templates/attention/mainloop_sizes.h"

namespace nereid::kernel {

constexpr int gqa_heads = gqa_packing(GROUP);
constexpr int tile_tokens = TILE_HEIGHT / gqa_heads;
constexpr int tile_rows = tile_tokens * gqa_heads;  // Any others are padding.

/// Walks the key tiles that a query tile visits, from the last to the first. It is all that a main
/// loop knows of them, so a job may bring its own with these members.
struct KeyTiles {
  int index;
  int lowest;

  [[nodiscard]] NEREID_DEVICE bool exists() const { return index >= lowest; }
  [[nodiscard]] NEREID_DEVICE bool is_last() const { return index == lowest; }
  [[nodiscard]] NEREID_DEVICE int first_key() const { return index * TILE_WIDTH; }
  [[nodiscard]] NEREID_DEVICE KeyTiles next(int steps = 1) const { return {index - steps, lowest}; }
};

struct QueryTile {
  Sequence sequence;  // It has no queries once the block has no more work.
  KeyRange seen;      // By any row.
  int key_start;      // The job's own way to find the sequence's keys,
  int out_start;      // and its outputs.
  int first_head;
  int first_query;
  int slice;
  int parts;  // Into which its keys are split, if they are.
  bool is_faulty;

  [[nodiscard]] NEREID_DEVICE bool exists() const { return sequence.queries != 0; }
  [[nodiscard]] NEREID_DEVICE int kv_head() const { return first_head / GROUP; }
  [[nodiscard]] NEREID_DEVICE TileRange key_tiles() const {
    return TileRange::covering(seen, TILE_WIDTH);
  }
  /// A whole warp calls it.
  [[nodiscard]] NEREID_DEVICE KeyTiles walk() const {
    return {uniform(key_tiles().last()), uniform(key_tiles().first)};
  }
  [[nodiscard]] NEREID_DEVICE int end_query() const {
    return hw::min(first_query + tile_tokens, sequence.queries);
  }

  [[nodiscard]] NEREID_DEVICE int rows() const { return (end_query() - first_query) * gqa_heads; }
  [[nodiscard]] NEREID_DEVICE QueryRow row(int index) const {
    const bool pads = tile_rows < TILE_HEIGHT && index >= tile_rows;
    return {sequence, first_head + index % gqa_heads,
            pads ? sequence.queries : first_query + index / gqa_heads};
  }

  /// Leaves it one part of its keys. A part too many repeats the last, and goes unread.
  NEREID_DEVICE void narrow(int part, int most_parts) {
    const TileRange all = key_tiles();
    const int each = ceil_div(all.count, most_parts);
    parts = ceil_div(all.count, each);
    const int first = all.first + hw::min(part, parts - 1) * each;
    seen.begin = hw::max(seen.begin, first * TILE_WIDTH);
    if (first + each <= all.last()) seen.end = (first + each) * TILE_WIDTH;
  }

  /// Merges its parts, and writes its rows.
  template <class Store>
  NEREID_DEVICE void finish_split(const Store& store, Worker worker, const ScoreParams& params,
                                  RowFinder out, RowFinder lse) const {
    merge_tiles<wide_quads, 3>(
        store, parts, rows(), remaining_scale(params, sequence, first_head) * log2_e, worker,
        [&](int index, int column, const auto& total) {
          store_columns(params, out, lse, row(index), slice * slice_width + column, total);
        });
  }

  /// A whole warp calls it.
  [[nodiscard]] NEREID_DEVICE KeyRange find_seen_keys(const ScoreParams& params) const {
    if constexpr (!UserFunction::has_range)
      return keys_seen_by(params, sequence, first_query, end_query());
    const KeyRange own =
        keys_seen_by(params, sequence, first_query + lane_index(), end_query(), warp_size);
    return {hw::warp_min(own.begin), hw::warp_max(own.end)};
  }
};

}  // namespace nereid::kernel
