// The work in a batch, as each block estimates it. Every launch waits for this arithmetic, so it is
// in floats.
#pragma once

#include "kernel_templates/attention/mainloop_sizes.h"
#include "kernel_templates/paged/schedule/work_range.cuh"

namespace nereid::kernel {

constexpr int streamed_bytes =
    tile_shape.key_bytes(BLOCK_WIDTH) + tile_shape.value_bytes(BLOCK_WIDTH);
// In tiles. Where blocks have several spans, a gap on the line pays for the end of each.
constexpr int span_cost = (112 << 10) / streamed_bytes;
constexpr float merge_cost = span_cost + 1;

NEREID_DEVICE float grid() { return static_cast<float>(gridDim.x); }

/// A float division is a third as long as an integer one. It holds for a dividend under 2^19.
NEREID_DEVICE u32 small_quotient(u32 dividend, u32 divisor) {
  return static_cast<u32>((static_cast<float>(dividend) + 0.5F) *
                          hw::reciprocal(static_cast<float>(divisor)));
}

NEREID_DEVICE u32 quotient(u64 dividend, u32 divisor) {
  if (dividend >= 1 << 19) [[unlikely]]
    return static_cast<u32>(dividend / divisor);
  return small_quotient(static_cast<u32>(dividend), divisor);
}

/// For whole numbers and a divisor under 1,000, it is never too small.
NEREID_DEVICE float quotient_up(float dividend, float divisor) {
  return hw::floor(hw::fma(dividend * (1 + 0x1p-20F), hw::reciprocal(divisor), 0.999F));
}

/// The work of some sequences, for one KV head.
struct Load {
  u32 packs;
  u32 tiles;    // Of all those packs.
  int longest;  // In tiles.
  int most_packs;
  float query_tiles;  // For the tile loop,
  float tiled_keys;   // and the keys of all those.

  NEREID_DEVICE void add(const PagedParams& params, const WorkRange& range) {
    const u32 own = range.streamed_packs(params.batch);
    packs += own;
    tiles += own * range.tiles();
    longest = hw::max(longest, own != 0 ? range.tiles() : 0);
    most_packs = hw::max(most_packs, static_cast<int>(own));
    if (!RAGGED || params.batch.is_decoded(range.sequence.queries)) return;
    const KeyRange middle = visible_keys(params.score, range.sequence, range.sequence.queries / 2);
    constexpr int heads = gqa_packing(GROUP);
    constexpr int packs_per_kv_head = GROUP / heads * slices;
    const u32 tiles_per_pack =
        ceil_div<u32>(range.sequence.queries, hw::max(16 * NUM_WARPS / heads, 1));
    const float own_tiles = static_cast<float>(tiles_per_pack) * packs_per_kv_head;
    query_tiles += own_tiles;
    constexpr float overhead = 256;  // To start and end a tile takes as long as this many keys.
    tiled_keys +=
        own_tiles * (static_cast<float>(hw::max(middle.end - middle.begin, 1)) + overhead);
  }

  [[nodiscard]] NEREID_DEVICE Load over_warp() const {
    return {hw::warp_add(packs),
            hw::warp_add(tiles),
            hw::warp_max(longest),
            RAGGED ? hw::warp_max(most_packs) : ceil_div(GROUP, pack_rows) * slices,
            RAGGED ? warp_sum(query_tiles) : 0,
            RAGGED ? warp_sum(tiled_keys) : 0};
  }
};

}  // namespace nereid::kernel
