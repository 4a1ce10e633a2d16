// Divides the blocks of a mixed batch. Decoding is bound by memory and prefill by arithmetic, so
// they overlap best on different blocks.
#pragma once

#include "kernel_templates/paged/schedule/costs.h"

namespace nereid::kernel {

struct Roles {
  u32 decode_blocks;    // They decode, and then take any prefill tiles that are left.
  u32 short_share = 0;  // What each of the others decodes before its prefill tiles.
  int key_parts = 0;    // Unless 0, each of the others has just one part of one prefill tile.
};

template <class Batch>
constexpr Roles roles_for(const Batch& batch, const Work& work) {
  constexpr ScheduleShape shape = Batch::shape;
  const auto over = [](float dividend, float divisor) {
    return dividend * Batch::reciprocal(divisor);
  };
  const auto heads = static_cast<float>(batch.kv_heads());
  const auto blocks = static_cast<float>(batch.blocks());
  const float key_tiles = static_cast<float>(work.key_tiles) * heads;
  const float decode = key_tiles + static_cast<float>(work.query_tiles) * heads *
                                       (ranges_per_query_tile * shape.range_cost());
  const float tiles = work.prefill_tiles * heads;
  const float prefill = work.prefill_keys * heads * shape.prefill_key_cost();
  const float wave = over(prefill, tiles);
  const float most_prefilling = blocks - 1 - Batch::floor(decode * 0x1p-30F);  // A share is an int.

  // A few long tiles would leave most blocks idle. Their parts must fit the workspace.
  int parts = 1;
  if (!shape.is_invariant && shape.warps <= 2 * shape.most_heads_per_block &&
      2 * tiles <= most_prefilling) {
    parts = batch.cheapest_count([&](float count) {
      const float merging = count * shape.part_cost(16 * shape.warps) + 2 * shape.merge_cost();
      const float time = hw::max(over(wave, count) + (count == 1 ? 0 : merging),
                                 over(decode, blocks - count * tiles));
      return count * tiles <= most_prefilling ? time : 1e30F;
    });
  }
  if (parts > 1 || (work.query_tiles == 0 && tiles <= blocks))
    return {batch.blocks() - parts * static_cast<u32>(tiles), 0, parts};

  // Tiles come in whole waves. Where decoding can spare the blocks, half as many are safer.
  constexpr float pace = saturating_blocks;
  const float ideal = over(decode + prefill, blocks);
  const float fitting = hw::max(Batch::floor(over(ideal, wave)), 1.0F);
  const float waves = hw::min(
      fitting, hw::max(quotient_up<Batch>(fitting, 2), quotient_up<Batch>(tiles, pace * blocks)));
  float prefilling = quotient_up<Batch>(tiles, waves);
  // In what time those leave, their blocks can decode a short share.
  const float time =
      over(decode + prefilling * pace * waves * wave, blocks - prefilling * (1 - pace));
  float spare = Batch::floor(
      hw::min(pace * (time - waves * wave) - shape.merge_cost(), over(key_tiles, blocks)));
  if (spare < hw::max<float>(2 * shape.merge_cost(), shape.most_heads_per_block)) spare = 0;
  if (prefilling >= blocks ||
      decode - prefilling * spare > (blocks - prefilling) * (fitting + 1) * wave) {
    // Another wave is quicker, and the decoding blocks will join in it.
    prefilling = hw::max(Batch::floor(over(prefill, ideal)), quotient_up<Batch>(tiles, waves + 1));
    spare = 0;
  }
  return {batch.blocks() - static_cast<u32>(hw::min(prefilling, most_prefilling)),
          static_cast<u32>(spare)};
}

}  // namespace nereid::kernel
