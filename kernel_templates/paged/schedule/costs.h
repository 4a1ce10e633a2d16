// What the paged scheduler weighs. Its unit of time is what a block takes to decode one key tile.
// The figures were fitted on an H200.
#pragma once

#include "kernel_templates/common/rows.h"

namespace nereid::kernel {

/// To end a work range drains the pipeline, as if so many more bytes had been read.
constexpr int range_end_bytes = 112 << 10;

/// What the scheduler needs to know of a kernel.
struct ScheduleShape {
  int tile_keys;
  int tile_bytes;
  int partial_row_bytes;
  int group_rows;  // Of a query tile that has one query.
  int warps;
  int most_heads_per_block;
  int prefill_percent;  // Cost per key of 16 prefill rows, against decoding it; or 0.
  int prefill_tile_keys;
  int part_slots;  // For each block, how many parts of prefill tiles fit the workspace.

  [[nodiscard]] constexpr int range_cost() const { return range_end_bytes / tile_bytes; }
  [[nodiscard]] constexpr float merge_cost() const { return static_cast<float>(range_cost() + 1); }
  /// Of reading one part of a split query tile of so many rows.
  [[nodiscard]] constexpr float part_cost(int rows) const {
    return static_cast<float>(rows * partial_row_bytes) / static_cast<float>(tile_bytes);
  }
  [[nodiscard]] constexpr float prefill_key_cost() const {
    return static_cast<float>(prefill_percent * warps) / static_cast<float>(100 * tile_keys);
  }
};

/// To start and end a prefill tile takes as long as this many of its keys.
constexpr float prefill_overhead_keys = 256;
/// The range ends that a decoded query tile pays for, on average, beside prefill.
constexpr float ranges_per_query_tile = 0.75F;
/// This fraction of the blocks, at full speed, would take all that memory can give.
constexpr float saturating_blocks = 0.42F;
/// Fixed shares take this much longer than stream-K's, where memory sets the pace.
constexpr float cluster_imbalance = 1.08F;
/// To schedule stream-K style and to merge through the workspace takes this many `range_cost`s.
constexpr float stream_k_ranges = 1.5F;
/// Up to this many key tiles for each of a block's warps, a cluster's merge costs more than it
/// saves.
constexpr int unsplit_tiles = 2;
/// To store a part of a prefill tile, and to merge all parts, take as long as so many of its keys.
constexpr float part_store_keys = 64;
constexpr float part_merge_keys = 256;
/// Memory sets the pace, so a block may get this much more than the mean if that saves merges.
constexpr float affordable_excess = 1.04F;
/// From this many key tiles in a range, warps drift apart unless they are held together.
constexpr int drifting_tiles = 64;
/// An uneven partition leaves empty places for this many `range_cost`s after each run of heads.
constexpr int range_costs_per_run = 2;
/// A range may be split until its parts have about 2^this many rows for each head,
constexpr int merged_rows_log2 = 3;
/// and at least 2^this many ways where heads share cache lines.
constexpr int shared_line_splits_log2 = 2;
/// A range takes up to 2^this many heads, or half as many if they have over `few_rows` each.
constexpr int most_heads_log2 = 3;
constexpr int few_rows = 4;
/// A prefill tile is long from half the ideal time on, but not under this part of the longest.
constexpr float least_long_fraction = 0.125F;

/// So many bytes in flight for each block keep the memory busy. More only queue, and hold up the
/// end of a launch by a microsecond.
constexpr int busy_bytes = 64 << 10;
/// A share of so many bytes wins that back.
constexpr int long_share_bytes = 6 << 20;
/// A batch of under this many times its blocks' `busy_bytes` gains nothing from a prefetch.
constexpr float least_prefetched_multiple = 6;

/// The prefill work of some sequences, for one KV head.
struct PrefillWork {
  u32 tiles = 0;
  float keys = 0;          // Of all those.
  int longest = 0;         // The most keys of a tile.
  int first = 0x7fffffff;  // Of the sequences.
  int end = 0;

  constexpr void add(const PrefillWork& other) {
    *this = {tiles + other.tiles, keys + other.keys, hw::max(longest, other.longest),
             hw::min(first, other.first), hw::max(end, other.end)};
  }
};

/// All their work, for one KV head.
struct Work {
  u32 query_tiles;  // That are decoded,
  u32 key_tiles;    // and the key tiles of all those.
  int longest;      // In key tiles.
  int most_query_tiles;
  PrefillWork prefill;

  constexpr void add(const Work& other) {
    *this = {query_tiles + other.query_tiles, key_tiles + other.key_tiles,
             hw::max(longest, other.longest), hw::max(most_query_tiles, other.most_query_tiles),
             prefill};
    prefill.add(other.prefill);
  }
};

/// Every launch waits for the scheduler, so its arithmetic is in floats, with a GPU's approximate
/// `Math::reciprocal` and `Math::floor`. For whole numbers and a divisor under 1,000, this is never
/// too small.
template <class Math>
constexpr float quotient_up(float dividend, float divisor) {
  return Math::floor(dividend * (1 + 0x1p-20F) * Math::reciprocal(divisor) + 0.999F);
}

template <class Math>
constexpr float ratio(float dividend, float divisor) {
  return dividend * Math::reciprocal(divisor);
}

template <class Math>
constexpr u32 quotient(u64 dividend, u32 divisor) {
  if (dividend >= 1 << 19) [[unlikely]]
    return static_cast<u32>(dividend / divisor);
  return static_cast<u32>((static_cast<float>(static_cast<u32>(dividend)) + 0.5F) *
                          Math::reciprocal(static_cast<float>(divisor)));
}

constexpr int floor_log2(float value) { return (__builtin_bit_cast(int, value) >> 23) - 127; }

}  // namespace nereid::kernel
