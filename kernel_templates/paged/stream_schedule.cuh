// Divides the keys of the streamed sequences evenly among the blocks.
//
// Every tile of keys has a place on one line: sequence by sequence, then by pack of rows. Each
// block takes an equal stretch of that line. Lengths are read here, on the device, so a captured
// graph stays balanced as they grow.
//
// Constants: BLOCK_WIDTH (keys per streamed tile), PREFIXES, INVARIANT (no pack is split between
// blocks) and TILED_COST (what 16 rows of the tile loop cost per key, as a percentage of
// streaming).
#pragma once

#include "kernel_templates/attention/scorer.cuh"
#include "kernel_templates/paged/batch.cuh"

namespace nereid::kernel {

constexpr int pack_rows = stream_height(GROUP, RAGGED);

/// Every launch waits on a chain of these, and a float division is a third as long as an integer
/// one.
NEREID_DEVICE u32 quotient(u64 dividend, u32 divisor) {
  if (dividend >= 1 << 19) return static_cast<u32>(dividend / divisor);
  return static_cast<u32>((static_cast<float>(static_cast<u32>(dividend)) + 0.5F) *
                          hw::reciprocal(static_cast<float>(divisor)));
}

NEREID_DEVICE u32 quotient_up(u64 dividend, u32 divisor) {
  return quotient(dividend + divisor - 1, divisor);
}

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

/// The part of a block's stretch that lies within one sequence and one pack.
struct Span {
  Sequence sequence;
  int table_start;
  KeyRange keys;  // That its queries see, but for a shared prefix.
  int pack;
  int begin;  // In tiles, from the first that holds one of those keys.
  int end;
  int left_after;  // Of the stretch.

  [[nodiscard]] NEREID_DEVICE int tiles() const {
    return TileRange::covering(keys, BLOCK_WIDTH).count;
  }
  [[nodiscard]] NEREID_DEVICE int first_key(int tile) const {
    return (TileRange::covering(keys, BLOCK_WIDTH).first + tile) * BLOCK_WIDTH;
  }
  [[nodiscard]] NEREID_DEVICE bool is_empty() const { return begin >= end; }
  [[nodiscard]] NEREID_DEVICE bool is_whole() const { return end - begin == tiles(); }

  [[nodiscard]] NEREID_DEVICE u32 packs_per_kv_head() const {
    return ceil_div((RAGGED ? sequence.queries : 1) * GROUP, pack_rows) * slices;
  }
  [[nodiscard]] NEREID_DEVICE int kv_head() const {
    return static_cast<int>(pack / packs_per_kv_head());
  }
  [[nodiscard]] NEREID_DEVICE int slice() const { return pack % slices; }
  [[nodiscard]] NEREID_DEVICE int first_row() const {
    return static_cast<int>(pack % packs_per_kv_head()) / slices * pack_rows;
  }
  [[nodiscard]] NEREID_DEVICE int rows() const {
    return hw::min(pack_rows, (RAGGED ? sequence.queries : 1) * GROUP - first_row());
  }

  /// Rows run over the heads of the group, then over queries.
  [[nodiscard]] NEREID_DEVICE QueryRow row(int index) const {
    const u32 flat = first_row() + index;
    return {sequence, kv_head() * GROUP + static_cast<int>(flat % GROUP),
            index < pack_rows ? static_cast<int>(flat / GROUP) : sequence.queries};
  }
};

class StreamSchedule {
 public:
  /// Each warp finds the block's stretch for itself, by a search that narrows 32-fold per step.
  NEREID_DEVICE explicit StreamSchedule(const PagedParams& params)
      : params_(params),
        gap_(i64{params.batch.sequences} * params.kv_heads > gridDim.x ? span_cost : 0) {
    int sequence = 0;
    int per_lane = ceil_div(params.batch.sequences, warp_size);
    Load own = load_of(lane_index() * per_lane, per_lane);
    u32 through_own = running_sum(own.length);
    const u64 line = u64{from_lane(through_own, warp_size - 1)} * params.kv_heads;
    set_stretch(line, own, from_lane(own.pack, 0));
    u64 place = u64{stretch_} * blockIdx.x;
    if (place >= line) return;

    while (true) {
      const int owner = lowest_bit(hw::ballot(u64{through_own} * params.kv_heads > place));
      place -= u64{from_lane(through_own - own.length, owner)} * params.kv_heads;
      sequence += owner * per_lane;
      if (per_lane == 1) break;
      per_lane = ceil_div(per_lane, warp_size);
      own = load_of(sequence + lane_index() * per_lane, per_lane);
      through_own = running_sum(own.length);
    }

    Span span = start_of(sequence);
    const u32 pack_length = span.tiles() + gap_;
    span.pack = static_cast<int>(quotient(place, pack_length));
    span.begin = static_cast<int>(place - u64{pack_length} * span.pack);
    span.left_after = static_cast<int>(stretch_);
    const bool is_anothers = span.begin >= (INVARIANT ? 1 : span.tiles());
    if (is_anothers) span.left_after -= static_cast<int>(pack_length) - span.begin;
    first_ = is_anothers ? after(span) : cut(span);
  }

  [[nodiscard]] NEREID_DEVICE const Span& first() const { return first_; }
  /// Whether any sequence is left to the tile loop.
  [[nodiscard]] NEREID_DEVICE bool leaves_tiles() const { return leaves_tiles_; }

  /// It is empty at the end of the stretch.
  [[nodiscard]] NEREID_DEVICE Span after(Span span) const {
    const int left = span.left_after;
    if (left <= 0) return {};
    for (++span.pack; static_cast<u32>(span.pack) >= streamed_packs(span) * params_.kv_heads;) {
      if (span.sequence.index + 1 == params_.batch.sequences) return {};
      span = start_of(span.sequence.index + 1);
    }
    span.begin = 0;
    span.left_after = left;
    return cut(span);
  }

  // The blocks that share this span's sequence and pack.
  [[nodiscard]] NEREID_DEVICE u32 first_block(const Span& span) const {
    return blockIdx.x - quotient_up(span.begin, stretch_);
  }
  [[nodiscard]] NEREID_DEVICE u32 last_block(const Span& span) const {
    return blockIdx.x + quotient_up(span.tiles() - span.end, stretch_);
  }

 private:
  /// Where blocks have several spans, a gap of this many tiles after each pays for its merge.
  static constexpr int span_cost = 5;

  /// Of some sequences, for one KV head.
  struct Load {
    u32 length;  // On the line.
    u32 pack;    // The length of one, of the last sequence.
    float tiled_rows;
    float tiled_scores;
  };

  /// For one KV head.
  [[nodiscard]] NEREID_DEVICE u32 streamed_packs(const Span& span) const {
    return !RAGGED || params_.batch.is_streamed(span.sequence.queries) ? span.packs_per_kv_head()
                                                                       : 0;
  }

  [[nodiscard]] NEREID_DEVICE Span cut(Span span) const {
    const int tiles = span.tiles() - span.begin;
    span.end = span.begin + (INVARIANT ? tiles : hw::min(tiles, span.left_after));
    span.left_after -= tiles + gap_;
    return span;
  }

  [[nodiscard]] NEREID_DEVICE Span start_of(int index) const {
    const auto [sequence, table_start, capacity] = read_sequence(params_.batch, index);
    Span span = {sequence, table_start, {}, 0, 0, 0, 0};
    if (streamed_packs(span) == 0) return span;
    span.keys = keys_seen_by(params_.score, sequence, 0, sequence.queries);
    if constexpr (PREFIXES) span.keys.begin = share_of(params_, sequence).keys;
    return span;
  }

  [[nodiscard]] NEREID_DEVICE Load load_of(int first_sequence, int count) const {
    Load load = {};
    const int end = hw::min(first_sequence + count, params_.batch.sequences);
    NEREID_NO_UNROLL
    for (int index = first_sequence; index < end; ++index) {
      const Span span = start_of(index);
      load.pack = span.tiles() + gap_;
      load.length += streamed_packs(span) * load.pack;
      if (RAGGED && !params_.batch.is_streamed(span.sequence.queries)) {
        const KeyRange middle =
            visible_keys(params_.score, span.sequence, span.sequence.queries / 2);
        const float rows =
            hw::fmax(static_cast<float>(span.sequence.queries) * GROUP, 16 * NUM_WARPS) * slices;
        load.tiled_rows += rows;
        load.tiled_scores += rows * static_cast<float>(hw::max(middle.end - middle.begin, 1));
      }
    }
    return load;
  }

  /// Streaming is bound by memory and the tile loop by arithmetic, so they overlap best on
  /// different blocks. Each gets its share, and the streaming blocks join the others at the end.
  [[nodiscard]] NEREID_DEVICE u32 streaming_blocks(u64 line, const Load& own) {
    leaves_tiles_ = RAGGED && hw::any(own.tiled_rows != 0);
    if (!leaves_tiles_) return gridDim.x;
    const auto heads = static_cast<float>(params_.kv_heads);
    const float tiled =
        warp_sum(own.tiled_scores) * heads * (TILED_COST / 100.0F / 16 / BLOCK_WIDTH);
    const float tiles = warp_sum(own.tiled_rows) * heads / (16 * NUM_WARPS);
    const float share =
        static_cast<float>(gridDim.x) * tiled * hw::reciprocal(tiled + static_cast<float>(line));
    // NOLINTNEXTLINE(bugprone-incorrect-roundings): the share is never negative.
    return gridDim.x - hw::min(static_cast<u32>(hw::min(share, tiles) + 0.5F), gridDim.x - 1);
  }

  /// Memory, not the number of blocks, sets the pace. So a few blocks may idle if the stretches of
  /// an even batch then end where its packs do, which saves merging between blocks.
  NEREID_DEVICE void set_stretch(u64 line, const Load& own, u32 pack) {
    // One block reads all the parts of a pack, so past this point more of them cost more than they
    // save.
    constexpr float part_per_tile =
        4.0F * stream_height(GROUP, false) / (2 * kv_bytes * BLOCK_WIDTH);
    const auto least =
        static_cast<u32>(hw::exp2(hw::log2(static_cast<float>(pack) * part_per_tile) / 2));
    stretch_ = hw::max(quotient_up(line, streaming_blocks(line, own)), hw::max(least, 1U));
    const u32 aligned = stretch_ >= pack ? quotient_up(stretch_, pack) * pack
                                         : quotient_up(pack, quotient(pack, stretch_));
    if (aligned <= stretch_ + stretch_ / 16) stretch_ = aligned;
  }

  const PagedParams& params_;
  int gap_;
  u32 stretch_ = 0;
  bool leaves_tiles_ = false;
  Span first_ = {};
};

}  // namespace nereid::kernel
