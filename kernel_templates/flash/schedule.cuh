// Which tiles of queries a block takes, and in what order.
#pragma once

#include "kernel_templates/flash/params.h"
#include "kernel_templates/hw/thread.cuh"

namespace nereid::kernel {

constexpr int pack_heads = heads_per_pack(GROUP);
constexpr int tile_tokens = BLOCK_HEIGHT / pack_heads;

struct alignas(16) QueryTile {
  int batch;
  int first_head;
  int first_token;
  int key_tiles;  // 0 once the block has no more work.
};

/// How many keys this query sees, from key 0 on. It may be negative.
NEREID_DEVICE int visible_keys(const FlashParams& params, int token) {
  return CAUSAL ? params.keys + hw::min(token + 1 - params.queries, 0) : params.keys;
}

/// Balances without a shared counter, so a launch needs no workspace.
///
/// Tiles are ranked section by section, a section being the heads whose keys fit in L2 together.
/// Sections run from long tiles to short ones and back by turns, ending on the shortest, so cost
/// never jumps along the ranking. Dealing it to the blocks back and forth then evens it out.
NEREID_DEVICE QueryTile scheduled_tile(const FlashParams& params, u32 round) {
  const u32 rank = round * gridDim.x + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
  if (rank >= params.packs * params.tiles_per_pack) return {};

  const u32 section = rank / (params.packs_per_section * params.tiles_per_pack);
  const u32 first_pack = section * params.packs_per_section;
  const u32 packs = hw::min(params.packs_per_section, params.packs - first_pack);
  const u32 within = rank - first_pack * params.tiles_per_pack;
  const u32 later_sections = (params.packs - 1 - first_pack) / params.packs_per_section;
  const u32 level = within / packs;
  const u32 tile = later_sections % 2 == 0 ? params.tiles_per_pack - 1 - level : level;
  const u32 pack = first_pack + within % packs;

  const int first_token = static_cast<int>(tile) * tile_tokens;
  // A tile that sees no key still takes one step, all masked, and so writes its zeros.
  const int keys = hw::max(visible_keys(params, first_token + tile_tokens - 1), 1);
  return {static_cast<int>(pack / params.packs_per_sequence),
          static_cast<int>(pack % params.packs_per_sequence) * pack_heads, first_token,
          ceil_div(keys, BLOCK_WIDTH)};
}

}  // namespace nereid::kernel
