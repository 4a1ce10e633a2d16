// A run of tiles of one sequence's keys, and the rows of queries that go over it.
//
// Constants: BLOCK_WIDTH (keys per streamed tile), CLUSTERED, PREFIXES and INVARIANT (no pack is
// split between blocks).
#pragma once

#include "kernel_templates/attention/core/scorer.cuh"
#include "kernel_templates/paged/batch.cuh"

namespace nereid::kernel {

/// A pack is the rows of one KV head that a warp takes together.
constexpr int pack_rows = decode_height(GROUP, RAGGED);

constexpr int most_heads_per_block =
    INVARIANT ? 1 : hw::min(NUM_WARPS, pack_rows <= most_range_rows / 8 ? 8 : most_range_rows / 16);

/// The grid of clusters has one on each row.
NEREID_DEVICE int cluster_blocks() { return CLUSTERED ? static_cast<int>(gridDim.x) : 1; }

/// How many packs the warps of a block take side by side. That saves merges, and since neighbouring
/// packs read neighbouring memory, it is also read sooner. The warps of a pack take tiles in turns.
struct HeadsPerBlock {
  int log2;

  [[nodiscard]] NEREID_DEVICE int packs() const { return 1 << log2; }
  [[nodiscard]] NEREID_DEVICE int turns() const { return cluster_blocks() * NUM_WARPS >> log2; }
  [[nodiscard]] NEREID_DEVICE int pack_of(int warp) const { return warp & (packs() - 1); }
  [[nodiscard]] NEREID_DEVICE int turn_of(int warp) const { return warp >> log2; }
  [[nodiscard]] NEREID_DEVICE int warp(int pack, int turn) const { return pack + (turn << log2); }
};

/// Replays of graphs can leave the plan of a batch of another size behind.
NEREID_DEVICE bool has_prefixes(const PagedParams& params) {
  return PREFIXES && params.prefixes->sharing_batch == params.batch.sequences;
}

/// What the tile loop has done for a sequence. A plan that no longer fits it counts for nothing.
NEREID_DEVICE PrefixShare share_of(const PagedParams& params, const Sequence& sequence) {
  if (!PREFIXES || sequence.index >= max_sharing_sequences) return {};
  const PrefixShare share = params.prefixes->shares[sequence.index];
  const bool fits = has_prefixes(params) && share.queries == sequence.queries &&
                    share.keys <= sequence.position_of(0);
  return fits ? share : PrefixShare{};
}

struct WorkRange {
  Sequence sequence;
  int table_start;
  KeyRange keys;  // That its queries see, but for a shared prefix.
  int pack;       // The first of those abreast.
  HeadsPerBlock abreast;
  int begin;  // In tiles, from the first that holds one of those keys.
  int end;
  int left_after;  // Of the block's stretch.

  /// With its first pack and no tiles yet.
  static NEREID_DEVICE WorkRange of(const PagedParams& params, int index) {
    const auto [sequence, table_start, capacity] = read_sequence(params.batch, index);
    WorkRange range = {sequence, table_start, {}, 0, {0}, 0, 0, 0};
    if (range.streamed_packs(params.batch) == 0) return range;
    range.keys = keys_seen_by(params.score, sequence, 0, sequence.queries);
    if constexpr (PREFIXES) range.keys.begin = share_of(params, sequence).keys;
    return range;
  }

  [[nodiscard]] NEREID_DEVICE int tiles() const {
    return TileRange::covering(keys, BLOCK_WIDTH).count;
  }
  [[nodiscard]] NEREID_DEVICE int first_key(int tile) const {
    return (TileRange::covering(keys, BLOCK_WIDTH).first + tile) * BLOCK_WIDTH;
  }
  [[nodiscard]] NEREID_DEVICE bool is_empty() const { return begin >= end; }
  [[nodiscard]] NEREID_DEVICE bool is_whole() const { return end - begin == tiles(); }

  /// For one KV head.
  [[nodiscard]] NEREID_DEVICE u32 streamed_packs(const PagedBatch& batch) const {
    return !RAGGED || batch.is_decoded(sequence.queries) ? packs_per_kv_head() : 0;
  }
  [[nodiscard]] NEREID_DEVICE u32 packs_per_kv_head() const {
    return ceil_div((RAGGED ? sequence.queries : 1) * GROUP, pack_rows) * slices;
  }
  /// The same tiles, for a later pack.
  [[nodiscard]] NEREID_DEVICE WorkRange beside(int packs) const {
    WorkRange other = *this;
    other.pack += packs;
    return other;
  }

  [[nodiscard]] NEREID_DEVICE int kv_head() const {
    return static_cast<int>(pack / packs_per_kv_head());
  }
  [[nodiscard]] NEREID_DEVICE int slice() const { return pack % slices; }
  [[nodiscard]] NEREID_DEVICE int first_row() const {
    return static_cast<int>(pack % packs_per_kv_head()) / slices * pack_rows;
  }
  /// Of any pack of the sequence.
  [[nodiscard]] NEREID_DEVICE int most_rows() const {
    return hw::min(pack_rows, (RAGGED ? sequence.queries : 1) * GROUP);
  }

  /// Rows run over the heads of the group, then over queries.
  [[nodiscard]] NEREID_DEVICE QueryRow row(int index) const {
    const u32 flat = first_row() + index;
    return {sequence, kv_head() * GROUP + static_cast<int>(flat % GROUP),
            index < pack_rows ? static_cast<int>(flat / GROUP) : sequence.queries};
  }
};

}  // namespace nereid::kernel
