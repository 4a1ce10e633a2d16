// The schedule of a small batch: each query tile has a cluster of its own. That saves the search
// for a share and the merge through memory. It is a pure function of the lengths, for host and
// device.
#pragma once

#include "kernel_templates/paged/schedule/costs.h"

namespace nereid::kernel {

/// The longest sequence gets no more blocks than the others, so it must not end long after them.
template <class Batch>
constexpr bool suits_clusters(const Batch& batch, const Work& work) {
  constexpr auto over = ratio<Batch>;
  const auto heads = static_cast<float>(batch.kv_heads());
  const auto splits = static_cast<float>(batch.cluster_blocks());
  const float tiles =
      static_cast<float>(batch.sequences()) * heads * static_cast<float>(work.most_query_tiles);
  const float key_tiles = static_cast<float>(work.key_tiles) * heads;
  const float memory = over(key_tiles, static_cast<float>(batch.blocks()) * saturating_blocks);
  const float longest = over(static_cast<float>(work.longest), splits);
  const float late = (longest - over(key_tiles, tiles * splits)) * (1 - saturating_blocks);
  return work.query_tiles != 0 && tiles <= static_cast<float>(batch.clusters()) &&
         hw::max(longest, memory * cluster_imbalance + late) <=
             memory + stream_k_ranges * Batch::shape.range_cost();
}

/// It is empty if this block has no part in its cluster's query tile.
template <class Batch>
constexpr Batch::Range range_of_cluster(const Batch& batch, const Work& work) {
  const u32 tiles_each = work.most_query_tiles * batch.kv_heads();
  const u32 sequence = quotient<Batch>(batch.cluster(), tiles_each);
  if (sequence >= static_cast<u32>(batch.sequences())) return {};
  auto range = batch.range_of(static_cast<int>(sequence));
  const u32 tile = batch.cluster() - sequence * tiles_each;
  range.query_tile = static_cast<int>(tile);
  range.is_clustered =
      batch.cluster_blocks() > 1 && range.key_tiles() > unsplit_tiles * Batch::shape.warps;
  const bool has_part = range.is_clustered || batch.rank_in_cluster() == 0;
  if (has_part && tile < batch.decoded_tiles(range) * batch.kv_heads())
    range.end = range.key_tiles();
  return range;
}

}  // namespace nereid::kernel
