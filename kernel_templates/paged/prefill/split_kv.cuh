// Gives a block just one prefill tile, or a part of its keys, where there are too few tiles to fill
// the GPU. Such a block decodes nothing, so its place in the workspace is free for its part.
#pragma once

#include "kernel_templates/attention/core/tile_scheduler.cuh"
#include "kernel_templates/paged/decode/mainloop.cuh"

namespace nereid::kernel {

/// It lives in shared memory.
struct StaticTile {
  int parts;  // 0 if the block takes its tiles dynamically.
  int part;
  u32 rank;
  u32 first_block;
  bool is_last;
  QueryTile tile;

  /// One thread calls it.
  NEREID_DEVICE void assign(const Roles& roles, u32 block) {
    parts = block >= roles.decode_blocks ? roles.key_parts : 0;
    if (parts == 0) return;
    rank = quotient<WarpBatch>(block - roles.decode_blocks, parts);
    first_block = roles.decode_blocks + rank * parts;
    part = static_cast<int>(block - first_block);
  }

  [[nodiscard]] NEREID_DEVICE bool is_split() const {
    return RAGGED && !INVARIANT && uniform(parts) > 1;
  }
  [[nodiscard]] NEREID_DEVICE WorkspaceStore store(const PagedParams& params) const {
    return workspace_from(params, first_block, 0, 0);
  }

  /// The consumers call it, once the whole block has left the main loop.
  NEREID_DEVICE void finish_split(const PagedParams& params) {
    if (threadIdx.x == 0)
      is_last = WorkspaceStore::arrives_last(params.arrivals[first_block], parts);
    sync_consumers();
    if (!is_last) return;
    QueryTile(tile).finish_split(store(params), {}, params.score, {params.out, false},
                                 {params.lse, false});
  }
};

}  // namespace nereid::kernel
