// Lays the streamed keys out on one line, and cuts it into a stretch for each block.
//
// Each tile of each pack takes one place: sequence by sequence, then by the packs that go abreast.
// Lengths are read here, on the device, so a captured graph stays balanced as they grow. Every
// launch waits for this arithmetic, so it is in floats, and errs only towards longer stretches.
//
// Constants: TILED_COST (what 16 rows of the tile loop cost per key, as a percentage of streaming).
#pragma once

#include "kernel_templates/paged/span.cuh"

namespace nereid::kernel {

/// A float division is a third as long as an integer one.
NEREID_DEVICE u32 quotient(u64 dividend, u32 divisor) {
  if (dividend >= 1 << 19) [[unlikely]]
    return static_cast<u32>(dividend / divisor);
  return static_cast<u32>((static_cast<float>(static_cast<u32>(dividend)) + 0.5F) *
                          hw::reciprocal(static_cast<float>(divisor)));
}

/// Of whole numbers, with a divisor under 1,000. It is never too small.
NEREID_DEVICE float quotient_up(float dividend, float divisor) {
  return hw::floor(hw::fma(dividend * (1 + 0x1p-20F), hw::reciprocal(divisor), 0.999F));
}

/// The work of some sequences, for one KV head.
struct Load {
  u32 packs;
  u32 tiles;    // Of all those packs.
  int longest;  // In tiles.
  int most_packs;
  float tiled_rows;
  float tiled_scores;

  NEREID_DEVICE void add(const PagedParams& params, const Span& span) {
    const u32 own = span.streamed_packs(params.batch);
    packs += own;
    tiles += own * span.tiles();
    longest = hw::max(longest, own != 0 ? span.tiles() : 0);
    most_packs = hw::max(most_packs, static_cast<int>(own));
    if (!RAGGED || params.batch.is_streamed(span.sequence.queries)) return;
    const KeyRange middle = visible_keys(params.score, span.sequence, span.sequence.queries / 2);
    const float rows =
        hw::fmax(static_cast<float>(span.sequence.queries) * GROUP, 16 * NUM_WARPS) * slices;
    tiled_rows += rows;
    tiled_scores += rows * static_cast<float>(hw::max(middle.end - middle.begin, 1));
  }

  [[nodiscard]] NEREID_DEVICE Load over_warp() const {
    return {hw::warp_add(packs),
            hw::warp_add(tiles),
            hw::warp_max(longest),
            RAGGED ? hw::warp_max(most_packs) : ceil_div(GROUP, pack_rows) * slices,
            RAGGED ? warp_sum(tiled_rows) : 0,
            RAGGED ? warp_sum(tiled_scores) : 0};
  }
};

class StreamLayout {
 public:
  /// If the sequences are much alike, pads them to one length, and ends the stretches where spans
  /// do. Memory sets the pace, so a few blocks may idle to save merges between the others.
  NEREID_DEVICE bool try_even(const PagedParams& params, const Load& load) {
    const float packs = static_cast<float>(load.packs) * static_cast<float>(params.kv_heads);
    const float tiles = static_cast<float>(load.tiles) * static_cast<float>(params.kv_heads);
    const auto longest = static_cast<float>(load.longest);
    mean_stretch_ = tiles * hw::reciprocal(grid());
    gap_ = packs > grid() ? span_cost : 0;
    full_blocks_ = gridDim.x;
    const bool alike = load.tiled_rows == 0 && load.packs != 0 && longest < 0x1p19F &&
                       load.packs == static_cast<u32>(params.batch.sequences * load.most_packs) &&
                       packs * longest - tiles <= merge_cost * grid();
    if (!alike) return false;
    return 2 * packs <= grid() && !INVARIANT
               ? try_equal_parts(packs, longest)
               : try_whole_spans(packs, load.longest, widest(params, load.most_packs));
  }

  /// Otherwise the stretches are equal parts of the line, which is this long.
  NEREID_DEVICE void divide(const PagedParams& params, const Load& load, u64 line) {
    float rest = static_cast<float>(line) * (1 + 0x1p-20F);
    if (RAGGED && load.tiled_rows != 0) rest = share_with_tile_loop(params, load, rest);
    stretch_ = static_cast<u32>(
        hw::fmax(quotient_up(rest, static_cast<float>(full_blocks_)),
                 hw::fmax(least_stretch(static_cast<float>(load.longest)), most_abreast)));
  }

  [[nodiscard]] NEREID_DEVICE bool is_even() const { return padded_tiles_ != 0; }

  /// The packs of one KV head go abreast, since they read the same keys. More do if the span stays
  /// within a stretch: merging blocks would cost more than they gain.
  [[nodiscard]] NEREID_DEVICE Abreast abreast_for(const PagedParams& params,
                                                  const Span& span) const {
    if (is_even()) return even_abreast_;
    const float room = mean_stretch_ * hw::reciprocal(static_cast<float>(span.tiles()));
    // In a token-major pool, such heads share lines of memory, which is worth more merges.
    const bool share_lines =
        HEAD_DIM * kv_bytes % line_bytes != 0 && params.pool.k.head_stride == HEAD_DIM;
    const int exponent = static_cast<int>(hw::bits_of(room) >> 23) - 127 + (share_lines ? 2 : 0);
    const u32 packs = span.packs_per_kv_head();
    return {
        hw::min(hw::max(exponent, lowest_bit(packs | most_abreast)), widest(params, packs).log2)};
  }

  /// The places that each pack of the span's sequence takes.
  [[nodiscard]] NEREID_DEVICE int pack_length(const Span& span) const {
    return is_even() ? padded_tiles_ : span.tiles() + (gap_ >> span.abreast.log2);
  }
  [[nodiscard]] NEREID_DEVICE u32 full_blocks() const { return full_blocks_; }
  [[nodiscard]] NEREID_DEVICE int padded_tiles() const { return padded_tiles_; }

  [[nodiscard]] NEREID_DEVICE u64 start_of(u32 block) const {
    if (!RAGGED || block <= full_blocks_) return u64{stretch_} * block;
    return u64{stretch_} * full_blocks_ + u64{short_stretch_} * (block - full_blocks_);
  }

  [[nodiscard]] NEREID_DEVICE u32 block_at(u64 place) const {
    if (!RAGGED || place < start_of(full_blocks_)) return quotient(place, stretch_);
    return full_blocks_ + quotient(place - start_of(full_blocks_), short_stretch_);
  }

 private:
  // In tiles. Where blocks have several spans, a gap on the line pays for the end of each.
  static constexpr int span_cost =
      (112 << 10) / (tile_shape.key_bytes(BLOCK_WIDTH) + tile_shape.value_bytes(BLOCK_WIDTH));
  static constexpr float merge_cost = span_cost + 1;

  static NEREID_DEVICE float grid() { return static_cast<float>(gridDim.x); }

  static NEREID_DEVICE Abreast widest(const PagedParams& params, u32 packs_per_kv_head) {
    return {lowest_bit(params.kv_heads * packs_per_kv_head | most_abreast)};
  }

  /// One block reads all the parts of a pack, so past this point more of them cost more than they
  /// save.
  static NEREID_DEVICE float least_stretch(float tiles) {
    constexpr float part_per_tile =
        4.0F * stream_height(GROUP, false) / (2 * kv_bytes * BLOCK_WIDTH);
    return hw::fmax(hw::floor(hw::exp2(hw::log2(tiles * part_per_tile) / 2)), 1);
  }

  NEREID_DEVICE bool try_equal_parts(float packs, float longest) {
    const float even = quotient_up(longest, hw::floor((grid() + 0.5F) * hw::reciprocal(packs)));
    const float stretch = hw::fmax(even, least_stretch(longest));
    if (even > hw::fma(mean_stretch_, 1.04F, merge_cost) && even == stretch) return false;
    stretch_ = static_cast<u32>(stretch);
    padded_tiles_ =
        static_cast<int>(hw::floor((longest + stretch - 0.5F) * hw::reciprocal(stretch)) * stretch);
    return true;
  }

  NEREID_DEVICE bool try_whole_spans(float packs, int longest, Abreast abreast) {
    const float reach = hw::min(hw::fma(mean_stretch_, 1.04F, 2 * merge_cost), 0x1p23F);
    NEREID_NO_UNROLL
    for (; abreast.log2 >= 0; --abreast.log2) {
      const auto side_by_side = static_cast<float>(abreast.packs());
      const float stretch = quotient_up(packs * hw::reciprocal(side_by_side), grid()) *
                            side_by_side * static_cast<float>(longest);
      // Short spans pass at any width, but should not crowd onto a few blocks.
      if (stretch > reach || (abreast.log2 > 0 && 2 * packs <= grid() * side_by_side)) continue;
      stretch_ = static_cast<u32>(stretch);
      padded_tiles_ = longest;
      even_abreast_ = abreast;
      return true;
    }
    return false;
  }

  /// Streaming is bound by memory and the tile loop by arithmetic, so they overlap best on
  /// different blocks. Gives what is left of the line for those that only stream.
  NEREID_DEVICE float share_with_tile_loop(const PagedParams& params, const Load& load,
                                           float line) {
    const auto heads = static_cast<float>(params.kv_heads);
    const float cost = load.tiled_scores * heads * (TILED_COST / 100.0F / 16 / BLOCK_WIDTH);
    const float tiles = quotient_up(load.tiled_rows * heads, 16 * NUM_WARPS);
    const float round = cost * hw::reciprocal(tiles);
    const float ideal = (line + cost) * hw::reciprocal(grid());

    // Tiles come in whole rounds. In what time those leave, their blocks can take a short stretch,
    // at the pace that memory allows while all blocks stream.
    constexpr float pace = 0.55F;
    const float rounds = hw::fmax(hw::floor(ideal * hw::reciprocal(round)), 1);
    float tiling = quotient_up(tiles, rounds);
    const float time =
        (line + tiling * pace * rounds * round) * hw::reciprocal(grid() - tiling * (1 - pace));
    float spare = hw::floor(pace * (time - rounds * round));
    if (tiling >= grid() || time > (rounds + 1) * round) {
      // Another round is quicker, and the streaming blocks will join in it.
      tiling = hw::fmax(hw::floor(cost * hw::reciprocal(ideal)), quotient_up(tiles, rounds + 1));
      spare = 0;
    }
    tiling = hw::min(tiling, grid() - 1 - hw::floor(line * 0x1p-30F));  // A stretch is an int.
    full_blocks_ = gridDim.x - static_cast<u32>(tiling);
    short_stretch_ = spare >= hw::fmax(merge_cost, most_abreast) ? static_cast<u32>(spare) : 0;
    return line - tiling * static_cast<float>(short_stretch_);
  }

  u32 stretch_ = 0;
  u32 full_blocks_ = 0;
  u32 short_stretch_ = 0;  // Of the blocks after those.
  int padded_tiles_ = 0;
  Abreast even_abreast_ = {0};
  int gap_ = 0;
  float mean_stretch_ = 0;
};

}  // namespace nereid::kernel
