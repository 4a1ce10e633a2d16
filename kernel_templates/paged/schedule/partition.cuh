// Lays the streamed keys out on one line, and cuts it into a stretch for each block.
//
// Each tile of each pack takes one place: sequence by sequence, then by the packs that go abreast.
// Lengths are read here, on the device, so a captured graph stays balanced as they grow. Rounding
// errs only towards longer stretches.
#pragma once

#include "kernel_templates/paged/schedule/roles.cuh"

namespace nereid::kernel {

class StreamLayout {
 public:
  NEREID_DEVICE void take(const PagedParams& params, const Load& load) {
    const auto heads = static_cast<float>(params.kv_heads);
    if (RAGGED && load.query_tiles != 0) roles_.share_with_tile_loop(load, heads);
    const auto blocks = static_cast<float>(roles_.full_blocks);
    mean_stretch_ = static_cast<float>(load.tiles) * heads * hw::reciprocal(blocks);
    gap_ = static_cast<float>(load.packs) * heads > blocks ? span_cost : 0;
  }

  /// If the sequences are much alike, pads them to one length, and ends the stretches where spans
  /// do. Memory sets the pace, so a few blocks may idle to save merges between the others.
  NEREID_DEVICE bool try_even(const PagedParams& params, const Load& load) {
    const float packs = static_cast<float>(load.packs) * static_cast<float>(params.kv_heads);
    const float tiles = static_cast<float>(load.tiles) * static_cast<float>(params.kv_heads);
    const auto longest = static_cast<float>(load.longest);
    const bool alike = load.query_tiles == 0 && load.packs != 0 && longest < 0x1p19F &&
                       load.packs == static_cast<u32>(params.batch.sequences * load.most_packs) &&
                       packs * longest - tiles <= merge_cost * grid();
    if (!alike) return false;
    return 2 * packs <= grid() && !INVARIANT
               ? try_equal_parts(packs, longest)
               : try_whole_spans(packs, load.longest, widest(params, load.most_packs));
  }

  /// Otherwise the stretches are equal parts of the line, which is this long.
  NEREID_DEVICE void divide(const Load& load, u64 line) {
    float rest = static_cast<float>(line) * (1 + 0x1p-20F);
    if constexpr (RAGGED)
      rest -= static_cast<float>(gridDim.x - roles_.full_blocks) *
              static_cast<float>(roles_.short_stretch);
    stretch_ = static_cast<u32>(
        hw::fmax(quotient_up(rest, static_cast<float>(roles_.full_blocks)),
                 hw::fmax(least_stretch(static_cast<float>(load.longest)), most_heads_per_block)));
  }

  [[nodiscard]] NEREID_DEVICE bool is_even() const { return padded_tiles_ != 0; }

  /// The packs of one KV head go abreast, since they read the same keys. More do while the span is
  /// cut into few stretches. Merging those costs by the row, so small groups afford more cuts.
  [[nodiscard]] NEREID_DEVICE HeadsPerBlock abreast_for(const PagedParams& params,
                                                        const WorkRange& range) const {
    if (is_even()) return even_abreast_;
    const float room = mean_stretch_ * hw::reciprocal(static_cast<float>(range.tiles()));
    // In a token-major pool, such heads share lines of memory, which is worth more merges.
    const bool share_lines =
        HEAD_DIM * kv_bytes % line_bytes != 0 && params.pool.k.head_stride == HEAD_DIM;
    const int rows = range.most_rows();
    const int rows_log2 = int{rows > 1} + int{rows > 2} + int{rows > 4};  // Up to 3.
    const int cuts_log2 = hw::max(3 - rows_log2, share_lines ? 2 : 0);
    const int exponent = hw::min(floor_log2(room) + cuts_log2, rows > 4 ? 2 : 3);
    const u32 packs = range.packs_per_kv_head();
    // A sequence's last packs may go in narrower runs: seven as four, two and one.
    const u32 run = hw::min((params.kv_heads * packs ^ range.pack) | 1, u32{most_heads_per_block});
    return {hw::min(hw::max(exponent, lowest_bit(packs | most_heads_per_block)),
                    floor_log2(static_cast<float>(run)))};
  }

  /// Over a long span, warps drift apart and no longer read neighbouring memory together. Holding
  /// them in step pays where the blocks are alike, or where a head has only a line of each page.
  [[nodiscard]] NEREID_DEVICE bool goes_in_step(const WorkRange& range) const {
    constexpr bool thin_pages = PAGE_SIZE <= line_bytes / (HEAD_DIM * kv_bytes);
    return (thin_pages || is_even()) && range.abreast.log2 != 0 && range.end - range.begin >= 64;
  }

  /// The places that each pack of the span's sequence takes, whichever run it is in.
  [[nodiscard]] NEREID_DEVICE int pack_length(const PagedParams& params,
                                              const WorkRange& range) const {
    if (is_even()) return padded_tiles_;
    const int log2 = hw::min(range.abreast.log2, widest(params, range.packs_per_kv_head()).log2);
    return range.tiles() + (gap_ >> log2);
  }
  [[nodiscard]] NEREID_DEVICE const Roles& roles() const { return roles_; }
  [[nodiscard]] NEREID_DEVICE float mean_stretch() const { return mean_stretch_; }
  [[nodiscard]] NEREID_DEVICE int padded_tiles() const { return padded_tiles_; }

  [[nodiscard]] NEREID_DEVICE u64 start_of(u32 block) const {
    if (!RAGGED || block <= roles_.full_blocks) return u64{stretch_} * block;
    return u64{stretch_} * roles_.full_blocks +
           u64{roles_.short_stretch} * (block - roles_.full_blocks);
  }

  [[nodiscard]] NEREID_DEVICE u32 block_at(u64 place) const {
    if (!RAGGED || place < start_of(roles_.full_blocks)) return quotient(place, stretch_);
    return roles_.full_blocks +
           quotient(place - start_of(roles_.full_blocks), roles_.short_stretch);
  }

 private:
  static NEREID_DEVICE int floor_log2(float value) {
    return static_cast<int>(hw::bits_of(value) >> 23) - 127;
  }

  /// That divides a sequence's packs evenly.
  static NEREID_DEVICE HeadsPerBlock widest(const PagedParams& params, u32 packs_per_kv_head) {
    return {lowest_bit(params.kv_heads * packs_per_kv_head | most_heads_per_block)};
  }

  /// One block reads all the parts of a pack, so past this point more of them cost more than they
  /// save.
  static NEREID_DEVICE float least_stretch(float tiles) {
    constexpr float part_per_tile =
        4.0F * decode_height(GROUP, false) / (2 * kv_bytes * BLOCK_WIDTH);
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

  NEREID_DEVICE bool try_whole_spans(float packs, int longest, HeadsPerBlock abreast) {
    const float reach = hw::min(hw::fma(mean_stretch_, 1.035F, 1.3F * merge_cost), 0x1p23F);
    NEREID_NO_UNROLL
    for (; abreast.log2 >= 0; --abreast.log2) {
      const auto side_by_side = static_cast<float>(abreast.packs());
      const float spans = quotient_up(packs * hw::reciprocal(side_by_side), grid());
      const float stretch = spans * side_by_side * static_cast<float>(longest);
      // All blocks would end their spans together, and leave the memory idle each time.
      if (hw::fma(spans - 1, span_cost, stretch) > reach) continue;
      // Short spans pass at any width, but should not crowd onto a few blocks.
      if (abreast.log2 > 0 && 2 * packs <= grid() * side_by_side) continue;
      stretch_ = static_cast<u32>(stretch);
      padded_tiles_ = longest;
      even_abreast_ = abreast;
      return true;
    }
    return false;
  }

  Roles roles_;
  u32 stretch_ = 0;
  int padded_tiles_ = 0;
  HeadsPerBlock even_abreast_ = {0};
  int gap_ = 0;
  float mean_stretch_ = 0;
};

}  // namespace nereid::kernel
