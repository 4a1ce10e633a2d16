// Finds a block's stretch of the line, and walks it span by span.
#pragma once

#include "kernel_templates/paged/schedule/partition.cuh"

namespace nereid::kernel {

class StreamSchedule {
 public:
  NEREID_DEVICE explicit StreamSchedule(const PagedParams& params)
      : StreamSchedule(params, [](u32 /*full_blocks*/) { return blockIdx.x; }) {}

  /// Each warp finds the stretch for itself. If some blocks have shorter ones, to leave them time
  /// for the tile loop, `draw_block(full_blocks)` says which this one is.
  template <class Draw>
  NEREID_DEVICE StreamSchedule(const PagedParams& params, Draw draw_block) : params_(params) {
    const int sequences = params.batch.sequences;
    // A sequence alone shares no prefix, so that kernel has no use for the short cut.
    const bool is_alone = !PREFIXES && sequences == 1;
    WorkRange range;
    Load load = {};
    if (is_alone) {
      range = WorkRange::of(params, 0);
      load.add(params, range);
    } else {
      for_each_of_lane(0, ceil_div(sequences, warp_size),
                       [&](const WorkRange& own) { load.add(params, own); });
      load = load.over_warp();
    }
    query_tiles_ = load.query_tiles * static_cast<float>(params.kv_heads);

    layout_.take(params, load);
    if (MIXED && load.packs == 0) return;  // There is no line, and perhaps no block to take one.
    u64 place = 0;
    const int index =
        layout_.try_even(params, load) ? divide(load, place) : search(load, place, draw_block);
    if (index >= sequences) return;
    if (!is_alone) range = WorkRange::of(params, index);
    range.abreast = layout_.abreast_for(params, range);

    // A tile belongs to the block that has its first place.
    const u32 length = layout_.pack_length(params, range);
    range.pack = static_cast<int>(quotient(place, length));
    range.abreast = layout_.abreast_for(params, range);  // A last run may be narrower.
    range.pack &= -range.abreast.packs();
    const int log2 = range.abreast.log2;
    const auto within = static_cast<int>(place - u64{length} * range.pack);
    range.begin = (within + range.abreast.packs() - 1) >> log2;
    const int left = static_cast<int>(end_of_stretch() - layout_.start_of(block_)) + within;
    if (range.begin >= (INVARIANT ? 1 : range.tiles())) [[unlikely]] {
      range.left_after = left - static_cast<int>(length << log2);
      first_ = after(range);
    } else {
      first_ = cut(range, left);
    }
  }

  [[nodiscard]] NEREID_DEVICE const WorkRange& first() const { return first_; }
  [[nodiscard]] NEREID_DEVICE u32 block() const { return block_; }
  [[nodiscard]] NEREID_DEVICE const Roles& roles() const { return layout_.roles(); }
  [[nodiscard]] NEREID_DEVICE const StreamLayout& layout() const { return layout_; }
  /// How many are left to the tile loop.
  [[nodiscard]] NEREID_DEVICE float query_tiles() const { return query_tiles_; }

  /// It is empty at the end of the stretch.
  [[nodiscard]] NEREID_DEVICE WorkRange after(WorkRange range) const {
    const int left = range.left_after;
    if (left <= 0) return {};
    range.pack += range.abreast.packs();
    while (static_cast<u32>(range.pack) >= range.streamed_packs(params_.batch) * params_.kv_heads) {
      if (range.sequence.index + 1 == params_.batch.sequences) return {};
      range = WorkRange::of(params_, range.sequence.index + 1);
    }
    range.abreast = layout_.abreast_for(params_, range);
    range.begin = 0;
    return cut(range, left);
  }

  /// The block that has one of the tiles of this span's packs.
  [[nodiscard]] NEREID_DEVICE u32 block_of(const WorkRange& range, int tile) const {
    const i64 back =
        range.left_after + (i64{layout_.pack_length(params_, range) - tile} << range.abreast.log2);
    return layout_.block_at(end_of_stretch() - back);
  }

 private:
  [[nodiscard]] NEREID_DEVICE u64 end_of_stretch() const { return layout_.start_of(block_ + 1); }

  /// `left` counts from the first tile of the span's packs.
  [[nodiscard]] NEREID_DEVICE WorkRange cut(WorkRange range, int left) const {
    const int log2 = range.abreast.log2;
    range.end = INVARIANT ? range.tiles()
                          : hw::min(range.tiles(), (left + range.abreast.packs() - 1) >> log2);
    range.left_after = left - (layout_.pack_length(params_, range) << log2);
    return range;
  }

  template <class Visit>
  NEREID_DEVICE void for_each_of_lane(int first, int per_lane, Visit visit) const {
    const int begin = first + lane_index() * per_lane;
    const int end = hw::min(begin + per_lane, params_.batch.sequences);
    NEREID_NO_UNROLL
    for (int index = begin; index < end; ++index) visit(WorkRange::of(params_, index));
  }

  // These give the sequence in which the stretch starts, and the place within that.

  NEREID_DEVICE int divide(const Load& load, u64& place) const {
    const u32 length = load.most_packs * params_.kv_heads * layout_.padded_tiles();
    place = layout_.start_of(block_);
    if (params_.batch.sequences == 1) return place < length ? 0 : 1;
    const u32 index = quotient(place, length);
    place -= u64{length} * index;
    return static_cast<int>(index);
  }

  /// It narrows 32-fold per step.
  template <class Draw>
  NEREID_DEVICE int search(const Load& load, u64& place, Draw draw_block) {
    const u64 heads = params_.kv_heads;
    int index = 0;
    int per_lane = params_.batch.sequences;
    do {
      const bool is_first = per_lane == params_.batch.sequences;
      per_lane = ceil_div(per_lane, warp_size);
      u32 own = 0;  // For one KV head.
      for_each_of_lane(index, per_lane, [&](WorkRange range) {
        range.abreast = layout_.abreast_for(params_, range);
        own += range.streamed_packs(params_.batch) * layout_.pack_length(params_, range);
      });
      const u32 through_own = running_sum(own);
      if (is_first) {
        layout_.divide(load, hw::warp_add(own) * heads);
        if (roles().full_blocks < gridDim.x) block_ = draw_block(roles().full_blocks);
        place = layout_.start_of(block_);
      }
      const u32 owners = hw::ballot(through_own * heads > place);
      if (owners == 0) return params_.batch.sequences;
      place -= from_lane(through_own - own, lowest_bit(owners)) * heads;
      index += lowest_bit(owners) * per_lane;
    } while (per_lane > 1);
    return index;
  }

  const PagedParams& params_;
  StreamLayout layout_;
  u32 block_ = blockIdx.x;
  float query_tiles_ = 0;
  WorkRange first_ = {};
};

}  // namespace nereid::kernel
