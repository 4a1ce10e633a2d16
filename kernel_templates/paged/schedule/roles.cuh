// Divides the blocks of a mixed batch. DecodeMainloop is bound by memory and the tile loop by
// arithmetic, so they overlap best on different blocks.
//
// Constants: TILED_COST (what 16 rows of the tile loop cost per key, as a percentage of streaming).
#pragma once

#include "kernel_templates/paged/schedule/work.cuh"

namespace nereid::kernel {

struct Roles {
  u32 full_blocks = gridDim.x;  // They stream, and then take any tiles that are left.
  u32 short_stretch = 0;        // What each of the others streams before its tiles.
  int key_parts = 0;  // Unless 0, each of the others is dealt one part of one tile instead.

  NEREID_DEVICE void share_with_tile_loop(const Load& load, float heads) {
    const float streamed = static_cast<float>(load.tiles) * heads;
    // In streamed tiles, as are all the times here. Each pack also pays for the ends of its spans.
    const float line = hw::fma(static_cast<float>(load.packs) * heads, 0.75F * span_cost, streamed);
    const float cost = load.tiled_keys * heads * (TILED_COST / 100.0F * NUM_WARPS / BLOCK_WIDTH);
    const float tiles = load.query_tiles * heads;
    const float round = cost * hw::reciprocal(tiles);
    const float most_tiling = grid() - 1 - hw::floor(line * 0x1p-30F);  // A stretch is an int.
    if (try_key_parts(tiles, round, line, most_tiling)) return;
    if (load.packs == 0 && tiles <= grid()) return deal(tiles, 1);

    // This share of the blocks, at full speed, would take all that memory can give.
    constexpr float pace = 0.42F;
    // Tiles come in whole rounds. Where streaming can spare the blocks, half as many are safer.
    const float ideal = (line + cost) * hw::reciprocal(grid());
    const float fitting = hw::fmax(hw::floor(ideal * hw::reciprocal(round)), 1);
    const float rounds =
        hw::min(fitting, hw::fmax(quotient_up(fitting, 2), quotient_up(tiles, pace * grid())));
    float tiling = quotient_up(tiles, rounds);
    // In what time those leave, their blocks can take a short stretch.
    const float time =
        (line + tiling * pace * rounds * round) * hw::reciprocal(grid() - tiling * (1 - pace));
    float spare = hw::floor(hw::min(hw::fma(pace, time - rounds * round, -merge_cost),
                                    streamed * hw::reciprocal(grid())));
    if (spare < hw::fmax(2 * merge_cost, most_heads_per_block)) spare = 0;
    if (tiling >= grid() || line - tiling * spare > (grid() - tiling) * (fitting + 1) * round) {
      // Another round is quicker, and the streaming blocks will join in it.
      tiling = hw::fmax(hw::floor(cost * hw::reciprocal(ideal)), quotient_up(tiles, rounds + 1));
      spare = 0;
    }
    full_blocks = gridDim.x - static_cast<u32>(hw::min(tiling, most_tiling));
    short_stretch = static_cast<u32>(spare);
  }

 private:
  NEREID_DEVICE void deal(float tiles, int parts) {
    key_parts = parts;
    full_blocks = gridDim.x - parts * static_cast<u32>(tiles);
  }

  /// A few long tiles would leave most blocks idle. Each lane tries one number of parts.
  NEREID_DEVICE bool try_key_parts(float tiles, float round, float line, float most_tiling) {
    // The parts must fit the workspace.
    if (INVARIANT || NUM_WARPS > 2 * most_heads_per_block || 2 * tiles > most_tiling) return false;
    constexpr float part_cost =
        1.0F * NUM_WARPS * partial_tile_bytes(tile_shape, 16) / streamed_bytes;
    const auto parts = static_cast<float>(lane_index() + 1);
    const float tiled = round * hw::reciprocal(parts) +
                        (lane_index() == 0 ? 0 : hw::fma(parts, part_cost, 2 * merge_cost));
    const float streamed = line * hw::reciprocal(grid() - parts * tiles);
    const float time = parts * tiles <= most_tiling ? hw::fmax(tiled, streamed) : 1e30F;
    // The lane rides in the low bits of its time.
    const int best =
        hw::warp_min(static_cast<int>(hw::bits_of(time)) / warp_size * warp_size + lane_index());
    if (best % warp_size == 0) return false;
    deal(tiles, best % warp_size + 1);
    return true;
  }
};

}  // namespace nereid::kernel
