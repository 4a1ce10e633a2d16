// The batch as the scheduler sees it on the device. A warp of each block reads the lengths, its
// lanes side by side, so there is no planning kernel and a captured graph stays balanced.
//
// Constants: MIXED (the kernel prefills too), TILED_COST, TILE_WIDTH, CLUSTERED and INVARIANT.
#pragma once

#include "kernel_templates/attention/mainloop_sizes.h"
#include "kernel_templates/paged/decode/work_range.cuh"
#include "kernel_templates/paged/schedule/scheduler.h"

namespace nereid::kernel {

struct WarpBatch {
  using Range = WorkRange;
  static constexpr ScheduleShape shape = {
      .tile_keys = BLOCK_WIDTH,
      .tile_bytes = tile_shape.key_bytes(BLOCK_WIDTH) + tile_shape.value_bytes(BLOCK_WIDTH),
      .partial_row_bytes = tile_shape.partial_row_bytes(),
      .group_rows = decode_height(GROUP, false),
      .warps = NUM_WARPS,
      .most_heads_per_block = most_heads_per_block,
      .prefill_percent = MIXED && RAGGED ? TILED_COST : 0,
      .prefill_tile_keys = TILE_WIDTH,
      .part_slots = INVARIANT ? 0 : prefill_rows_each / (16 * NUM_WARPS + 1)};

  const PagedParams& params;

  static NEREID_DEVICE float reciprocal(float value) { return hw::reciprocal(value); }
  static NEREID_DEVICE float floor(float value) { return hw::floor(value); }
  static NEREID_DEVICE float square_root(float value) { return hw::exp2(hw::log2(value) / 2); }

  static NEREID_DEVICE u32 blocks() { return CLUSTERED ? gridDim.x * gridDim.y : gridDim.x; }
  static NEREID_DEVICE u32 clusters() { return gridDim.y; }
  static NEREID_DEVICE u32 cluster() { return blockIdx.y; }
  static NEREID_DEVICE u32 rank_in_cluster() { return blockIdx.x; }
  static NEREID_DEVICE u32 cluster_blocks() { return gridDim.x; }
  [[nodiscard]] NEREID_DEVICE int sequences() const { return params.batch.sequences; }
  [[nodiscard]] NEREID_DEVICE int kv_heads() const { return params.kv_heads; }
  /// In a token-major pool, narrow heads share lines of memory.
  [[nodiscard]] NEREID_DEVICE bool heads_share_lines() const {
    return HEAD_DIM * kv_bytes % line_bytes != 0 && params.pool.k.head_stride == HEAD_DIM;
  }
  [[nodiscard]] NEREID_DEVICE Range range_of(int index) const { return Range::of(params, index); }
  [[nodiscard]] NEREID_DEVICE u32 decoded_tiles(const Range& range) const {
    return range.decoded_tiles(params.batch);
  }

  [[nodiscard]] NEREID_DEVICE Work work() const {
    if (sequences() == 1) return work_of(range_of(0));
    if constexpr (!DECODES) return {0, 0, 0, 0, prefill_work_over(0, 0, sequences())};
    Work own = {};
    for_each_of_lane(0, ceil_div(sequences(), warp_size),
                     [&](const Range& range) { own.add(work_of(range)); });
    return {hw::warp_add(own.query_tiles), hw::warp_add(own.key_tiles), hw::warp_max(own.longest),
            RAGGED ? hw::warp_max(own.most_query_tiles) : decode_query_tiles(GROUP, VALUE_DIM),
            shape.prefill_percent != 0 ? over_lanes(own.prefill) : PrefillWork{}};
  }

  /// Of those sequences from `first` to `end` that have a tile of more keys than these.
  [[nodiscard]] NEREID_DEVICE PrefillWork prefill_work_over(int keys, int first, int end) const {
    PrefillWork own = {};
    NEREID_NO_UNROLL
    for (int index = first + lane_index(); index < end; index += warp_size) {
      const PrefillWork work = prefill_work_of(read_sequence(params.batch, index).sequence);
      if (work.longest > keys) own.add(work);
    }
    return over_lanes(own);
  }

  [[nodiscard]] NEREID_DEVICE int longest_tile(const Sequence& sequence) const {
    return keys_of(sequence, sequence.queries - 1);
  }

  /// The count from 1 to 32 that takes least time. The lane rides in the low bits of its time.
  template <class Time>
  static NEREID_DEVICE int cheapest_count(Time time) {
    const auto bits = static_cast<int>(hw::bits_of(time(static_cast<float>(lane_index() + 1))));
    return hw::warp_min(bits / warp_size * warp_size + lane_index()) % warp_size + 1;
  }

  /// Finds the place `target(all_places)`. It narrows 32-fold per step.
  template <class Places, class Target>
  NEREID_DEVICE SequencePlace find(Places places_per_head, Target target) const {
    const u64 heads = kv_heads();
    SequencePlace found = {0, 0};
    int per_lane = sequences();
    do {
      const bool is_first = per_lane == sequences();
      per_lane = ceil_div(per_lane, warp_size);
      u32 own = 0;
      for_each_of_lane(found.sequence, per_lane,
                       [&](const Range& range) { own += places_per_head(range); });
      const u32 through_own = running_sum(own);
      if (is_first) found.place = target(hw::warp_add(own) * heads);
      const u32 owners = hw::ballot(through_own * heads > found.place);
      if (owners == 0) return {sequences(), 0};
      found.place -= from_lane(through_own - own, lowest_bit(owners)) * heads;
      found.sequence += lowest_bit(owners) * per_lane;
    } while (per_lane > 1);
    return found;
  }

 private:
  template <class Visit>
  NEREID_DEVICE void for_each_of_lane(int first, int per_lane, Visit visit) const {
    const int begin = first + lane_index() * per_lane;
    NEREID_NO_UNROLL
    for (int index = begin; index < hw::min(begin + per_lane, sequences()); ++index)
      visit(range_of(index));
  }

  static NEREID_DEVICE PrefillWork over_lanes(const PrefillWork& own) {
    return {hw::warp_add(own.tiles), warp_sum(own.keys), hw::warp_max(own.longest),
            hw::warp_min(own.first), hw::warp_max(own.end)};
  }

  [[nodiscard]] NEREID_DEVICE int keys_of(const Sequence& sequence, int query) const {
    const KeyRange keys = visible_keys(params.score, sequence, query);
    return hw::max(keys.end - keys.begin, 1);
  }

  [[nodiscard]] NEREID_DEVICE PrefillWork prefill_work_of(const Sequence& sequence) const {
    if (shape.prefill_percent == 0 || params.batch.is_decoded(sequence.queries)) return {};
    const u32 tiles = query_tiles_of(sequence.queries, 16 * NUM_WARPS, GROUP) * slices;
    return {tiles,
            static_cast<float>(tiles) * static_cast<float>(keys_of(sequence, sequence.queries / 2)),
            longest_tile(sequence), sequence.index, sequence.index + 1};
  }

  [[nodiscard]] NEREID_DEVICE Work work_of(const Range& range) const {
    const u32 tiles = decoded_tiles(range);
    return {tiles, tiles * range.key_tiles(), tiles != 0 ? range.key_tiles() : 0,
            static_cast<int>(tiles), prefill_work_of(range.sequence)};
  }
};

using DecodeScheduler = Scheduler<WarpBatch>;

}  // namespace nereid::kernel
