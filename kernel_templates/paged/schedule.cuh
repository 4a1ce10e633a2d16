// Divides the keys of a batch evenly among the blocks.
//
// Every tile of keys has a place on one line: sequence by sequence, then by pack of query heads.
// Each block takes an equal stretch of that line. Lengths are read here, on the device, so a
// captured graph stays balanced as they grow.
#pragma once

#include "kernel_templates/attention/shape.cuh"
#include "kernel_templates/attention/visibility.cuh"
#include "kernel_templates/paged/params.h"
#include "kernel_templates/warp.cuh"

namespace nereid::kernel {

constexpr int pack_heads = decode_height(GROUP);
constexpr int packs_per_kv_head = ceil_div(GROUP, pack_heads) * slices;

/// The part of a block's stretch that lies within one sequence and one pack.
struct Span {
  Sequence sequence;
  KeyRange keys;  // That its query sees.
  int pack;
  int begin;  // In tiles, from the first that holds one of those keys.
  int end;
  int tiles_after;  // Left in the stretch.

  [[nodiscard]] NEREID_DEVICE int tiles() const { return TileRange::covering(keys).count; }
  [[nodiscard]] NEREID_DEVICE int first_key(int tile) const {
    return (TileRange::covering(keys).first + tile) * BLOCK_WIDTH;
  }
  [[nodiscard]] NEREID_DEVICE bool is_empty() const { return begin >= end; }
  [[nodiscard]] NEREID_DEVICE bool is_whole() const { return end - begin == tiles(); }
  [[nodiscard]] NEREID_DEVICE int kv_head() const { return pack / packs_per_kv_head; }
  [[nodiscard]] NEREID_DEVICE int slice() const { return pack % slices; }

  /// The query head of a row of the pack, or -1 if the row is padding.
  [[nodiscard]] NEREID_DEVICE int query_head(int row) const {
    const int in_group = pack % packs_per_kv_head / slices * pack_heads + row;
    return row < pack_heads && in_group < GROUP ? kv_head() * GROUP + in_group : -1;
  }
};

class DecodeSchedule {
 public:
  /// Each warp finds the block's stretch for itself, by a search that narrows 32-fold per step.
  NEREID_DEVICE explicit DecodeSchedule(const DecodeParams& params)
      : params_(params), packs_(params.kv_heads * packs_per_kv_head) {
    int sequence = 0;
    int candidates = params.sequences;
    i64 place = -1;
    i64 tiles = 0;
    do {
      const int per_lane = ceil_div(candidates, warp_size);
      const i64 mine = tiles_of(sequence + lane_index() * per_lane, per_lane);
      const i64 through_mine = running_sum(mine);
      if (place < 0) {
        const i64 total = from_lane(through_mine, warp_size - 1);
        stretch_ = static_cast<int>(ceil_div<i64>(total, gridDim.x * GRAIN)) * GRAIN;
        place = i64{stretch_} * blockIdx.x;
        tiles = hw::min<i64>(stretch_, total - place);
        if (tiles <= 0) return;
      }
      const int owner = hw::count_bits(hw::ballot(through_mine <= place));
      place -= from_lane(through_mine - mine, owner);
      sequence += owner * per_lane;
      candidates = per_lane;
    } while (candidates > 1);

    first_ = start_of(sequence);
    first_.pack = static_cast<int>(place / first_.tiles());
    first_.begin = static_cast<int>(place - i64{first_.pack} * first_.tiles());
    first_ = cut(first_, static_cast<int>(tiles));
  }

  [[nodiscard]] NEREID_DEVICE const Span& first() const { return first_; }

  /// It is empty at the end of the stretch.
  [[nodiscard]] NEREID_DEVICE Span after(const Span& span) const {
    if (span.tiles_after == 0) return {};
    const bool same_sequence = span.pack + 1 < packs_;
    return cut(same_sequence ? Span{span.sequence, span.keys, span.pack + 1, 0, 0, 0}
                             : start_of(span.sequence.index + 1),
               span.tiles_after);
  }

  // The blocks that share this span's sequence and pack.
  [[nodiscard]] NEREID_DEVICE int first_block(const Span& span) const {
    return static_cast<int>(blockIdx.x) - ceil_div(span.begin, stretch_);
  }
  [[nodiscard]] NEREID_DEVICE int last_block(const Span& span) const {
    return static_cast<int>(blockIdx.x) + ceil_div(span.tiles() - span.end, stretch_);
  }

 private:
  static NEREID_DEVICE Span cut(Span span, int budget) {
    const int tiles = hw::min(span.tiles() - span.begin, budget);
    span.end = span.begin + tiles;
    span.tiles_after = budget - tiles;
    return span;
  }

  [[nodiscard]] NEREID_DEVICE Span start_of(int index) const {
    const int length = params_.lengths[index];
    const Sequence sequence = {index, 1, length >= 0 && length <= params_.max_length ? length : -1};
    return {sequence, visible_keys(params_.score, sequence, 0), 0, 0, 0, 0};
  }

  [[nodiscard]] NEREID_DEVICE i64 tiles_of(int first_sequence, int count) const {
    i64 tiles = 0;
    const int end = hw::min(first_sequence + count, params_.sequences);
    for (int sequence = first_sequence; sequence < end; ++sequence) {
      tiles += start_of(sequence).tiles();
    }
    return tiles * packs_;
  }

  const DecodeParams& params_;
  int packs_;
  int stretch_ = 0;
  Span first_ = {};
};

}  // namespace nereid::kernel
