// Divides the keys of a batch evenly among the blocks.
//
// Every tile of keys has a place on one line: sequence by sequence, then by pack of query heads.
// Each block takes an equal stretch of that line. Lengths are read here, on the device, so a
// captured graph stays balanced as they grow.
#pragma once

#include "kernel_templates/paged/params.h"
#include "kernel_templates/warp.cuh"

namespace nereid::kernel {

constexpr int pack_heads = decode_height(GROUP);
constexpr int packs_per_kv_head = ceil_div(GROUP, pack_heads);

/// The part of a block's stretch that lies within one sequence and one pack.
struct Span {
  int sequence;
  int pack;
  int length;  // Of the sequence, or -1 if that is out of range.
  int begin;   // In tiles.
  int end;
  int tiles_after;  // Left in the stretch.

  /// An empty or faulty sequence has one tile, all masked, so that some block writes its output.
  static NEREID_DEVICE int tiles_in(int length) {
    return ceil_div(hw::max(length, 1), BLOCK_WIDTH);
  }

  [[nodiscard]] NEREID_DEVICE int tiles() const { return tiles_in(length); }
  [[nodiscard]] NEREID_DEVICE bool is_empty() const { return begin >= end; }
  [[nodiscard]] NEREID_DEVICE bool is_whole() const { return end - begin == tiles(); }
  [[nodiscard]] NEREID_DEVICE int kv_head() const { return pack / packs_per_kv_head; }

  /// The query head of a row of the pack, or -1 if the row is padding.
  [[nodiscard]] NEREID_DEVICE int query_head(int row) const {
    const int in_group = pack % packs_per_kv_head * pack_heads + row;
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

    const int length = length_of(sequence);
    const int pack = static_cast<int>(place / Span::tiles_in(length));
    const int begin = static_cast<int>(place - i64{pack} * Span::tiles_in(length));
    first_ = make_span(sequence, pack, length, begin, static_cast<int>(tiles));
  }

  [[nodiscard]] NEREID_DEVICE const Span& first() const { return first_; }

  /// It is empty at the end of the stretch.
  [[nodiscard]] NEREID_DEVICE Span after(const Span& span) const {
    if (span.tiles_after == 0) return {};
    if (span.pack + 1 < packs_) {
      return make_span(span.sequence, span.pack + 1, span.length, 0, span.tiles_after);
    }
    return make_span(span.sequence + 1, 0, length_of(span.sequence + 1), 0, span.tiles_after);
  }

  // The blocks that share this span's sequence and pack.
  [[nodiscard]] NEREID_DEVICE int first_block(const Span& span) const {
    return static_cast<int>(blockIdx.x) - ceil_div(span.begin, stretch_);
  }
  [[nodiscard]] NEREID_DEVICE int last_block(const Span& span) const {
    return static_cast<int>(blockIdx.x) + ceil_div(span.tiles() - span.end, stretch_);
  }

 private:
  static NEREID_DEVICE Span make_span(int sequence, int pack, int length, int begin, int budget) {
    const int tiles = hw::min(Span::tiles_in(length) - begin, budget);
    return {sequence, pack, length, begin, begin + tiles, budget - tiles};
  }

  [[nodiscard]] NEREID_DEVICE int length_of(int sequence) const {
    const int length = params_.lengths[sequence];
    return length >= 0 && length <= params_.max_length ? length : -1;
  }

  [[nodiscard]] NEREID_DEVICE i64 tiles_of(int first_sequence, int count) const {
    i64 tiles = 0;
    const int end = hw::min(first_sequence + count, params_.sequences);
    for (int sequence = first_sequence; sequence < end; ++sequence) {
      tiles += Span::tiles_in(length_of(sequence));
    }
    return tiles * packs_;
  }

  const DecodeParams& params_;
  int packs_;
  int stretch_ = 0;
  Span first_ = {};
};

}  // namespace nereid::kernel
