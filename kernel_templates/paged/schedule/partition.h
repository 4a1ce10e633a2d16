// The stream-K partition of decode work. Each key tile of each query tile has a place: sequence by
// sequence, then by the query tiles that a block takes side by side. Each block gets an equal share
// of the places. Rounding errs only towards larger shares.
#pragma once

#include "kernel_templates/paged/schedule/roles.h"

namespace nereid::kernel {

/// The key tiles that a block takes of some query tiles of one sequence.
struct RangePlace {
  int query_tile = 0;  // The first of them.
  /// The heads per block: how many query tiles, mostly KV heads, it takes side by side. That saves
  /// merges, and since neighbouring heads lie in neighbouring memory, they are also read sooner.
  int heads_log2 = 0;
  int begin = 0;
  int end = 0;
  int left_after = 0;         // Of the block's share.
  bool is_clustered = false;  // All blocks of the cluster take it together.

  [[nodiscard]] constexpr int heads() const { return 1 << heads_log2; }
  [[nodiscard]] constexpr bool is_empty() const { return begin >= end; }
};

template <class Batch>
class Partition {
  using Range = Batch::Range;
  static constexpr ScheduleShape shape = Batch::shape;

 public:
  constexpr Partition(const Batch& batch, const Work& work) : roles_{batch.blocks()} {
    if (shape.prefill_percent != 0 && work.prefill.tiles != 0) roles_ = roles_for(batch, work);
    if (shape.prefill_percent != 0 && work.query_tiles == 0) return;
    const auto heads = static_cast<float>(batch.kv_heads());
    const auto blocks = static_cast<float>(roles_.decode_blocks);
    const float query_tiles = static_cast<float>(work.query_tiles) * heads;
    const float key_tiles = static_cast<float>(work.key_tiles) * heads;
    const auto longest = static_cast<float>(work.longest);
    mean_share_ = key_tiles * Batch::reciprocal(blocks);

    // Sequences that are much alike are padded to one length, so that shares end where ranges do.
    const bool is_alike =
        work.prefill.tiles == 0 && work.query_tiles != 0 && longest < 0x1p19F &&
        work.query_tiles == static_cast<u32>(batch.sequences() * work.most_query_tiles) &&
        query_tiles * longest - key_tiles <= shape.merge_cost() * blocks;
    if (!is_alike) return;
    if (2 * query_tiles <= blocks) {
      try_equal_parts(Batch::floor((blocks + 0.5F) * Batch::reciprocal(query_tiles)), longest);
    } else {
      try_whole_ranges(query_tiles, blocks, work.longest, widest(batch, work.most_query_tiles));
    }
  }

  /// Unless it `is_even`, the shares follow from the count of all places.
  constexpr void divide(const Batch& batch, const Work& work, u64 places) {
    const float rest =
        static_cast<float>(places) * (1 + 0x1p-20F) -
        static_cast<float>(u64{batch.blocks() - roles_.decode_blocks} * short_share());
    share_ = static_cast<u32>(hw::max(
        quotient_up<Batch>(rest, static_cast<float>(roles_.decode_blocks)),
        hw::max<float>(least_share(static_cast<float>(work.longest)), shape.most_heads_per_block)));
  }

  /// The query tiles of one KV head go side by side, since they read the same keys. More do while
  /// few blocks split the range. Merging costs by the row, so few rows afford more splits.
  [[nodiscard]] constexpr int heads_log2_for(const Batch& batch, const Range& range) const {
    if (is_even()) return even_heads_log2_;
    const float room = mean_share_ * Batch::reciprocal(static_cast<float>(range.key_tiles()));
    const int rows = range.most_rows();
    const int rows_log2 = int{rows > 1} + int{rows > 2} + int{rows > 4};  // Up to 3.
    const int splits_log2 = hw::max(merged_rows_log2 - rows_log2,
                                    batch.heads_share_lines() ? shared_line_splits_log2 : 0);
    const int wanted =
        hw::min(floor_log2(room) + splits_log2, most_heads_log2 - int{rows > few_rows});
    const u32 per_head = range.query_tiles_per_head();
    // A sequence's last query tiles may go in narrower runs: seven as four, two and one. The
    // highest bit in which a tile's index differs from their count is the width of its run.
    const u32 run = hw::min<u32>((batch.kv_heads() * per_head ^ range.query_tile) | 1,
                                 shape.most_heads_per_block);
    return hw::min(hw::max(wanted, dividing_log2(per_head)), floor_log2(static_cast<float>(run)));
  }

  /// The places that each query tile of the range's sequence takes, whichever run it is in.
  [[nodiscard]] constexpr int places_each(const Batch& batch, const Range& range) const {
    if (is_even()) return padded_tiles_;
    return range.key_tiles() +
           (range_costs_per_run * shape.range_cost() >>
            hw::min(range.heads_log2, widest(batch, range.query_tiles_per_head())));
  }

  [[nodiscard]] constexpr u64 start_of(u32 block) const {
    const u32 full = shape.prefill_percent == 0 ? block : hw::min(block, roles_.decode_blocks);
    return u64{share_} * full + u64{short_share()} * (block - full);
  }

  [[nodiscard]] constexpr u32 block_at(u64 place) const {
    const u64 end = start_of(roles_.decode_blocks);
    if (shape.prefill_percent == 0 || place < end) return quotient<Batch>(place, share_);
    return roles_.decode_blocks + quotient<Batch>(place - end, short_share());
  }

  [[nodiscard]] constexpr bool is_even() const { return padded_tiles_ != 0; }
  [[nodiscard]] constexpr int padded_tiles() const { return padded_tiles_; }
  [[nodiscard]] constexpr const Roles& roles() const { return roles_; }
  [[nodiscard]] constexpr float mean_share() const { return mean_share_; }

 private:
  [[nodiscard]] constexpr u32 short_share() const { return roles_.short_share; }

  /// Of the most heads per block that divide this count.
  static constexpr int dividing_log2(u32 count) {
    const u32 bits = count | shape.most_heads_per_block;
    return floor_log2(static_cast<float>(bits & (~bits + 1)));
  }
  static constexpr int widest(const Batch& batch, u32 per_head) {
    return dividing_log2(batch.kv_heads() * per_head);
  }

  /// One block reads all the parts of a query tile, so past this point more cost more than they
  /// save.
  static constexpr float least_share(float key_tiles) {
    return hw::max(Batch::floor(Batch::square_root(key_tiles * shape.part_cost(shape.group_rows))),
                   1.0F);
  }

  [[nodiscard]] constexpr float affordable_share() const {
    return hw::min(mean_share_ * affordable_excess + shape.merge_cost(), 0x1p23F);
  }

  constexpr void try_equal_parts(float parts, float longest) {
    const float even = quotient_up<Batch>(longest, parts);
    const float share = hw::max(even, least_share(longest));
    if (even > affordable_share() && even == share) return;
    share_ = static_cast<u32>(share);
    padded_tiles_ =
        static_cast<int>(Batch::floor((longest + share - 0.5F) * Batch::reciprocal(share)) * share);
  }

  constexpr void try_whole_ranges(float query_tiles, float blocks, int longest, int heads_log2) {
    for (; heads_log2 >= 0; --heads_log2) {
      const auto heads = static_cast<float>(1 << heads_log2);
      const float ranges = quotient_up<Batch>(query_tiles * Batch::reciprocal(heads), blocks);
      const float share = ranges * heads * static_cast<float>(longest);
      // All blocks would end their ranges together, and leave the memory idle each time.
      if (share + (ranges - 1) * shape.range_cost() > affordable_share()) continue;
      // Short ranges pass at any width, but should not crowd onto a few blocks.
      if (heads_log2 > 0 && 2 * query_tiles <= blocks * heads) continue;
      share_ = static_cast<u32>(share);
      padded_tiles_ = longest;
      even_heads_log2_ = heads_log2;
      return;
    }
  }

  Roles roles_;
  u32 share_ = 0;
  int padded_tiles_ = 0;
  int even_heads_log2_ = 0;
  float mean_share_ = 0;
};

}  // namespace nereid::kernel
