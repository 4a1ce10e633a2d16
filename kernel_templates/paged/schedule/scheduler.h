// Finds a block's share of the decode work, and walks it range by range. It is a pure function of
// the lengths, for host and device. schedule/warp_batch.cuh shows what it asks of a `Batch`.
#pragma once

#include "kernel_templates/paged/schedule/partition.h"

namespace nereid::kernel {

/// A place in the partition, counted from the start of its sequence.
struct SequencePlace {
  int sequence;  // Past the last, if there is no such place.
  u64 place;
};

template <class Batch>
class Scheduler {
  using Range = Batch::Range;

 public:
  /// `number(decode_blocks)` says which block this is, once the roles are known.
  template <class Number>
  constexpr Scheduler(const Batch& batch, const Work& work, Number number)
      : partition_(batch, work),
        block_(number(work.query_tiles == 0 ? batch.blocks() : partition_.roles().decode_blocks)) {
    if (work.query_tiles == 0) return;
    const auto [sequence, place] = find_start(batch, work);
    if (sequence >= batch.sequences()) return;
    Range range = batch.range_of(sequence);
    range.heads_log2 = partition_.heads_log2_for(batch, range);

    // A key tile belongs to the block that has its first place.
    const u32 each = partition_.places_each(batch, range);
    range.query_tile = static_cast<int>(quotient<Batch>(place, each));
    range.heads_log2 = partition_.heads_log2_for(batch, range);  // A last run may be narrower.
    range.query_tile &= -range.heads();
    const auto within = static_cast<int>(place - u64{each} * range.query_tile);
    range.begin = (within + range.heads() - 1) >> range.heads_log2;
    first_ =
        cut(batch, range, static_cast<int>(end_of_share() - partition_.start_of(block_)) + within);
    if (range.begin >= range.key_tiles()) [[unlikely]]
      first_ = after(batch, first_);
  }

  [[nodiscard]] constexpr const Range& first() const { return first_; }

  /// It is empty at the end of the share.
  [[nodiscard]] constexpr Range after(const Batch& batch, Range range) const {
    const int left = range.left_after;
    if (left <= 0) return {};
    range.query_tile += range.heads();
    while (static_cast<u32>(range.query_tile) >= batch.decoded_tiles(range) * batch.kv_heads()) {
      if (range.sequence.index + 1 == batch.sequences()) return {};
      range = batch.range_of(range.sequence.index + 1);
    }
    range.heads_log2 = partition_.heads_log2_for(batch, range);
    range.begin = 0;
    return cut(batch, range, left);
  }

  /// The block that has this key tile of the range's query tiles. A range keeps no place of its
  /// own, so this counts back from the end of the share.
  [[nodiscard]] constexpr u32 block_of(const Batch& batch, const Range& range, int key_tile) const {
    const i64 rest = i64{partition_.places_each(batch, range) - key_tile} << range.heads_log2;
    return partition_.block_at(end_of_share() - range.left_after - rest);
  }

  [[nodiscard]] constexpr u32 block() const { return block_; }
  [[nodiscard]] constexpr const Partition<Batch>& partition() const { return partition_; }

 private:
  [[nodiscard]] constexpr u64 end_of_share() const { return partition_.start_of(block_ + 1); }

  constexpr SequencePlace find_start(const Batch& batch, const Work& work) {
    if (partition_.is_even()) {
      const u32 each = work.most_query_tiles * batch.kv_heads() * partition_.padded_tiles();
      const u32 sequence = quotient<Batch>(partition_.start_of(block_), each);
      return {static_cast<int>(sequence), partition_.start_of(block_) - u64{each} * sequence};
    }
    const auto places_per_head = [&](Range range) -> u32 {
      range.heads_log2 = partition_.heads_log2_for(batch, range);
      return batch.decoded_tiles(range) * partition_.places_each(batch, range);
    };
    return batch.find(places_per_head, [&](u64 all_places) {
      partition_.divide(batch, work, all_places);
      return partition_.start_of(block_);
    });
  }

  /// `left` counts from the first key tile of the range's query tiles.
  [[nodiscard]] constexpr Range cut(const Batch& batch, Range range, int left) const {
    const int reach = (left + range.heads() - 1) >> range.heads_log2;
    range.end = hw::min(range.key_tiles(), reach);
    range.left_after = left - (partition_.places_each(batch, range) << range.heads_log2);
    return range;
  }

  Partition<Batch> partition_;
  u32 block_;
  Range first_ = {};
};

}  // namespace nereid::kernel
