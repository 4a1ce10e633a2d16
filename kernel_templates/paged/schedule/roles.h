// Divides the blocks of a mixed batch. Decoding is bound by memory and prefill by arithmetic, so
// they overlap best on different blocks.
#pragma once

#include "kernel_templates/paged/schedule/prefill_order.h"

namespace nereid::kernel {

struct Roles {
  u32 decode_blocks;    // They decode, and then take any prefill tiles that are left.
  u32 short_share = 0;  // What each of the others decodes before its prefill tiles.
  PrefillOrder order = {};
};

/// The prefill blocks are as few as run their tiles in whole waves within the ideal time, which is
/// all work over all blocks. Times are in decoded key tiles.
template <class Batch>
constexpr Roles roles_for(const Batch& batch, const Work& work) {
  constexpr ScheduleShape shape = Batch::shape;
  constexpr auto over = ratio<Batch>;
  const auto heads = static_cast<float>(batch.kv_heads());
  const auto blocks = static_cast<float>(batch.blocks());
  const float key_tiles = static_cast<float>(work.key_tiles) * heads;
  const float decode = key_tiles + static_cast<float>(work.query_tiles) * heads *
                                       (ranges_per_query_tile * shape.range_cost());
  const PrefillOrder order =
      prefill_order(batch, work.prefill, decode * (1 / shape.prefill_key_cost()));
  if (work.query_tiles == 0) return {0, 0, order};
  const auto tiles = static_cast<float>(order.ranks);
  const float prefill = order.cost(work.prefill.keys * heads) * shape.prefill_key_cost();
  const float wave = over(prefill, tiles);

  // Tiles come in whole waves. Where decoding can spare the blocks, half as many are safer.
  constexpr float pace = saturating_blocks;
  const float ideal = over(decode + prefill, blocks);
  const float fitting = hw::max(Batch::floor(over(ideal, wave)), 1.0F);
  const float waves = hw::min(
      fitting, hw::max(quotient_up<Batch>(fitting, 2), quotient_up<Batch>(tiles, pace * blocks)));
  float prefilling = quotient_up<Batch>(tiles, waves);
  // In what time those leave, their blocks can decode a short share, at `pace` times the others'
  // speed. So decode = (blocks - prefilling) * time + prefilling * pace * (time - waves * wave).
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
  const float most_prefilling = blocks - 1 - Batch::floor(decode * 0x1p-30F);  // A share is an int.
  return {batch.blocks() - static_cast<u32>(hw::min(prefilling, most_prefilling)),
          static_cast<u32>(spare), order};
}

}  // namespace nereid::kernel
