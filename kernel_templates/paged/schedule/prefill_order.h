// The order in which blocks take the prefill tiles of a batch, and which of those are split.
#pragma once

#include "kernel_templates/paged/schedule/costs.h"

namespace nereid::kernel {

/// The sequences with long tiles come first. Their whole waves stay whole, and each tile of their
/// tail wave may be split into equal parts, so that none is left as the critical path. The other
/// sequences' tiles then fill the gaps. Each part has a rank of its own.
struct PrefillOrder {
  int first_sequence = 0;
  int sequences = 0;  // From that one to the last that is prefilled.
  int long_keys = 0;  // A sequence is long if a tile has more. It is -1 if all are.
  u32 ranks = 0;
  u32 whole = 0;  // Tiles before the split ones.
  u32 split = 0;  // Tiles.
  u32 parts = 1;

  [[nodiscard]] constexpr u32 all_parts() const { return split * parts; }
  /// Of the workspace, or -1 for a whole tile.
  [[nodiscard]] constexpr int slot_of(u32 rank) const {
    return rank - whole < all_parts() ? static_cast<int>(rank - whole) : -1;
  }
  template <class Math>
  [[nodiscard]] constexpr u32 tile_of(u32 rank) const {
    if (rank < whole || split == 0) return rank;
    return slot_of(rank) < 0 ? rank - (all_parts() - split)
                             : whole + quotient<Math>(rank - whole, parts);
  }

  /// In the unit of `all`, which is the keys of a prefill tile.
  [[nodiscard]] constexpr float cost(float all_keys) const {
    return all_keys + static_cast<float>(ranks) * prefill_overhead_keys +
           static_cast<float>(all_parts()) * part_store_keys;
  }
};

/// `decode_keys` is the time of all decoding, in keys of a prefill tile.
template <class Batch>
constexpr PrefillOrder prefill_order(const Batch& batch, const PrefillWork& work,
                                     float decode_keys) {
  constexpr ScheduleShape shape = Batch::shape;
  constexpr auto over = ratio<Batch>;
  const auto heads = static_cast<float>(batch.kv_heads());
  PrefillOrder order = {work.first, work.end - work.first, -1, work.tiles * batch.kv_heads()};
  const auto longest = static_cast<float>(work.longest);
  const bool may_split = shape.part_slots != 0 && longest > 2 * (part_merge_keys + part_store_keys);
  if (!may_split && order.ranks <= batch.blocks()) return order;

  const auto blocks = static_cast<float>(batch.blocks());
  const float prefill = order.cost(work.keys * heads);
  const float ideal = over(decode_keys + prefill, blocks);
  PrefillWork first = work;
  if (order.sequences > 1) {
    const auto least =
        static_cast<int>(hw::min(hw::max(ideal / 2, longest * least_long_fraction), longest / 2));
    first = batch.prefill_work_over(least, work.first, work.end);
    if (first.tiles != work.tiles) order.long_keys = least;
  }
  if (!may_split) return order;

  // The long tiles run in waves on the blocks that decoding leaves. Their lengths are taken to fall
  // evenly from the longest, which gives the shortest from their mean.
  const float slots = hw::max(Batch::floor(over(prefill, ideal) + 0.5F), 1.0F);
  const float tiles = static_cast<float>(first.tiles) * heads;
  const float mean = over(first.keys * heads, tiles);
  const float shortest = hw::max(2 * mean - longest, 0.0F);
  const float waves = longest > ideal ? 0 : quotient_up<Batch>(tiles, slots) - 1;
  const float tail = tiles - waves * slots;
  const float top = longest - (longest - shortest) * over(waves * slots, tiles);  // In the tail.
  // With `count` parts, the batch ends when the block of the tail's top tile does (`own`), or when
  // all blocks have done their equal share of the work, to which the parts add (`all`).
  const auto parts = static_cast<u32>(batch.cheapest_count([&](float count) {
    const float each = prefill_overhead_keys + (count == 1 ? 0 : part_store_keys);
    const float own =
        waves * (mean + prefill_overhead_keys) + over(top, count) + each +
        (quotient_up<Batch>(tail * count, slots) - 1) * (over(shortest, count) + each);
    const float all = ideal + over(tail * (count * each - prefill_overhead_keys), blocks);
    if (count == 1) return hw::max(own, all);
    const bool fits = tail * count <= shape.part_slots * blocks && tiles < 0x1p19F &&
                      count * shape.prefill_tile_keys <= top;
    return fits ? hw::max(own, all) + part_merge_keys : 1e30F;
  }));
  if (parts == 1) return order;
  order.whole = static_cast<u32>(waves * slots);
  order.split = static_cast<u32>(tail);
  order.parts = parts;
  order.ranks += order.all_parts() - order.split;
  return order;
}

}  // namespace nereid::kernel
