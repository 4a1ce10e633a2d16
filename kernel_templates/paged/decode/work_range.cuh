// A run of key tiles of one sequence, and the query tiles that go over it.
//
// Constants: BLOCK_WIDTH (keys per decode tile), DECODE_ROWS, CLUSTERED, PREFIXES and DECODES (if
// not, every sequence is prefilled).
#pragma once

#include "kernel_templates/attention/core/scorer.cuh"
#include "kernel_templates/paged/batch.cuh"
#include "kernel_templates/paged/schedule/partition.h"

namespace nereid::kernel {

/// In decoding, a query tile is the rows of one KV head that a warp takes together.
constexpr int decode_rows = DECODE_ROWS;

constexpr int most_heads_per_block =
    hw::min(NUM_WARPS, most_range_rows / (decode_rows <= 8 ? 8 : 16));

constexpr bool may_share_tiles =
    !MIXED && slices == 1 && (GROUP > decode_rows || (RAGGED && decode_rows == 16));

/// Replays of graphs can leave the plan of a batch of another size behind.
NEREID_DEVICE bool has_prefixes(const PagedParams& params) {
  return PREFIXES && params.prefixes->sharing_batch == params.batch.sequences;
}

/// What the prefix pass has done for a sequence. A plan that no longer fits it counts for nothing.
NEREID_DEVICE SharedPrefix prefix_of(const PagedParams& params, const Sequence& sequence) {
  if (!PREFIXES || sequence.index >= max_sharing_sequences) return {};
  const SharedPrefix share = params.prefixes->shares[sequence.index];
  const bool fits = has_prefixes(params) && share.queries == sequence.queries &&
                    share.keys <= sequence.position_of(0);
  return fits ? share : SharedPrefix{};
}

struct WorkRange : RangePlace {
  Sequence sequence = {};
  int table_start = 0;
  KeyRange keys = {};  // That its queries see, but for a shared prefix.

  /// With its first query tile and no key tiles yet.
  static NEREID_DEVICE WorkRange of(const PagedParams& params, int index) {
    const auto [sequence, table_start, capacity] = read_sequence(params.batch, index);
    WorkRange range = {{}, sequence, table_start};
    if (range.decoded_tiles(params.batch) == 0) return range;
    range.keys = keys_seen_by(params.score, sequence, 0, sequence.queries);
    if constexpr (PREFIXES) range.keys.begin = prefix_of(params, sequence).keys;
    return range;
  }

  [[nodiscard]] NEREID_DEVICE int key_tiles() const {
    return TileRange::covering(keys, BLOCK_WIDTH).count;
  }
  [[nodiscard]] NEREID_DEVICE int first_key(int tile) const {
    return (TileRange::covering(keys, BLOCK_WIDTH).first + tile) * BLOCK_WIDTH;
  }
  [[nodiscard]] NEREID_DEVICE bool is_whole() const { return end - begin == key_tiles(); }

  [[nodiscard]] NEREID_DEVICE u32 query_tiles_per_head() const {
    return ceil_div((RAGGED ? sequence.queries : 1) * GROUP, decode_rows) * slices;
  }
  /// The same, or 0 for a sequence that is prefilled.
  [[nodiscard]] NEREID_DEVICE u32 decoded_tiles(const PagedBatch& batch) const {
    return DECODES && (!RAGGED || batch.is_decoded(sequence.queries)) ? query_tiles_per_head() : 0;
  }

  // The warps of a query tile, which count through the cluster, take its key tiles round-robin.
  [[nodiscard]] NEREID_DEVICE int warps_each() const {
    return CLUSTERED && is_clustered ? static_cast<int>(gridDim.x) * NUM_WARPS
                                     : NUM_WARPS >> heads_log2;
  }
  [[nodiscard]] NEREID_DEVICE int rank_of(int warp) const {
    return CLUSTERED && is_clustered ? static_cast<int>(blockIdx.x) * NUM_WARPS + warp
                                     : warp >> heads_log2;
  }
  /// Query tiles of one KV head that go side by side have the same keys. So their warps each load a
  /// part of the key tiles, and read one another's.
  [[nodiscard]] NEREID_DEVICE int sharers_log2() const {
    if constexpr (!may_share_tiles) return 0;
    const u32 bits = query_tiles_per_head() | heads();
    return floor_log2(static_cast<float>(bits & (~bits + 1)));
  }
  [[nodiscard]] NEREID_DEVICE int loaders() const { return warps_each() << sharers_log2(); }
  [[nodiscard]] NEREID_DEVICE int loader_rank_of(int warp) const {
    return (rank_of(warp) << sharers_log2()) + (warp & ((1 << sharers_log2()) - 1));
  }
  [[nodiscard]] NEREID_DEVICE int head_of(int warp) const { return warp & (heads() - 1); }
  /// The same key tiles, for this warp's query tile alone.
  [[nodiscard]] NEREID_DEVICE WorkRange of_warp(int warp) const {
    WorkRange own = *this;
    own.query_tile += head_of(warp);
    return own;
  }

  [[nodiscard]] NEREID_DEVICE int kv_head() const {
    return static_cast<int>(query_tile / query_tiles_per_head());
  }
  [[nodiscard]] NEREID_DEVICE int slice() const { return query_tile % slices; }
  /// Of any query tile of the sequence. Two are made even, since merges cost by the row.
  [[nodiscard]] NEREID_DEVICE int most_rows() const {
    if (!RAGGED || GROUP % decode_rows == 0) return decode_rows;
    const u32 rows = sequence.queries * GROUP;
    const u32 tiles = ceil_div<u32>(rows, decode_rows);
    if (tiles <= 1) return rows;
    return tiles == 2 ? ceil_div(rows, 2U) : decode_rows;
  }

  /// Rows run over the heads of the group, then over queries.
  [[nodiscard]] NEREID_DEVICE QueryRow row(int index) const {
    const u32 flat = query_tile % query_tiles_per_head() / slices * most_rows() + index;
    return {sequence, kv_head() * GROUP + static_cast<int>(flat % GROUP),
            index < most_rows() ? static_cast<int>(flat / GROUP) : sequence.queries};
  }
};

}  // namespace nereid::kernel
