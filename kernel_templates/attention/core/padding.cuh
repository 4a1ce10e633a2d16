// The rows of a packed batch that its offsets give to no sequence.
//
// Constants: NUM_WARPS.
#pragma once

#include "kernel_templates/attention/core/epilogue.cuh"
#include "kernel_templates/common/grid.cuh"

namespace nereid::kernel {

/// They end as rows that see no key do. The first NUM_WARPS warps of every block call it.
NEREID_DEVICE void clear_padding(const Integers& offsets, int sequences, int queries, int heads,
                                 const Rows& out, const Rows& lse, int warp) {
  const int first = cut_to(offsets[0], queries);
  const int owned = hw::max(cut_to(offsets[sequences], queries) - first, 0);
  NEREID_NO_UNROLL
  for (u32 index = block_number() + block_count() * warp; index < static_cast<u32>(queries - owned);
       index += block_count() * NUM_WARPS) {
    const int query = static_cast<int>(index) + (static_cast<int>(index) < first ? 0 : owned);
    bool has_owner = false;  // Engines may pad their offsets with 0 or -1.
    NEREID_NO_UNROLL
    for (int sequence = lane_index(); sequence < sequences; sequence += warp_size)
      has_owner |= offsets[sequence] <= query && query < offsets[sequence + 1];
    if (hw::any(has_owner)) continue;
    NEREID_NO_UNROLL
    for (int head = lane_index() / 8; head < heads; head += warp_size / 8) {
      NEREID_NO_UNROLL
      for (int column = lane_index() % 8 * 4; column < VALUE_DIM; column += 32)
        store_four(out.row<OUT_DTYPE>(0, query, head), column, out.element_stride, {});
      if (lse.data != nullptr) *lse.row<float>(0, query, head) = minus_infinity;
    }
  }
  hw::sync_warp();
}

}  // namespace nereid::kernel
