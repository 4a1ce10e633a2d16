// The batch as the scheduler sees it on the device. Each warp reads the lengths for itself, its
// lanes side by side, so there is no planning kernel and a captured graph stays balanced.
//
// Constants: MIXED (the kernel prefills too), TILED_COST and INVARIANT.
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
      .is_invariant = INVARIANT != 0};

  const PagedParams& params;

  static NEREID_DEVICE float reciprocal(float value) { return hw::reciprocal(value); }
  static NEREID_DEVICE float floor(float value) { return hw::floor(value); }
  static NEREID_DEVICE float square_root(float value) { return hw::exp2(hw::log2(value) / 2); }

  static NEREID_DEVICE u32 blocks() { return gridDim.x; }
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
    Work own = {};
    for_each_of_lane(0, ceil_div(sequences(), warp_size),
                     [&](const Range& range) { own.add(work_of(range)); });
    return {hw::warp_add(own.query_tiles),
            hw::warp_add(own.key_tiles),
            hw::warp_max(own.longest),
            RAGGED ? hw::warp_max(own.most_query_tiles) : decode_query_tiles(GROUP, VALUE_DIM),
            shape.prefill_percent != 0 ? warp_sum(own.prefill_tiles) : 0,
            shape.prefill_percent != 0 ? warp_sum(own.prefill_keys) : 0};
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

  [[nodiscard]] NEREID_DEVICE Work work_of(const Range& range) const {
    const Sequence& sequence = range.sequence;
    if (shape.prefill_percent == 0 || params.batch.is_decoded(sequence.queries)) {
      const u32 tiles = decoded_tiles(range);
      return {tiles,
              tiles * range.key_tiles(),
              tiles != 0 ? range.key_tiles() : 0,
              static_cast<int>(tiles),
              0,
              0};
    }
    constexpr int heads = gqa_packing(GROUP);
    constexpr u32 per_token = GROUP / heads * slices;
    constexpr u32 tokens = hw::max(16 * NUM_WARPS / heads, 1);
    const auto tiles = static_cast<float>(ceil_div<u32>(sequence.queries, tokens) * per_token);
    const KeyRange middle = visible_keys(params.score, sequence, sequence.queries / 2);
    const auto keys = static_cast<float>(hw::max(middle.end - middle.begin, 1));
    return {0, 0, 0, 0, tiles, tiles * (keys + prefill_overhead_keys)};
  }
};

using DecodeScheduler = Scheduler<WarpBatch>;

}  // namespace nereid::kernel
