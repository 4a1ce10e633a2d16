// Decodes the one query tile of a block's cluster. A small batch takes as long as this code is, so
// it has a copy of the main loop with nothing of stream-K.
#pragma once

#include "kernel_templates/paged/decode/mainloop.cuh"
#include "kernel_templates/paged/schedule/clusters.h"

namespace nereid::kernel {

struct NoMoreRanges {
  static NEREID_DEVICE WorkRange after(const WarpBatch& /*batch*/, const WorkRange& /*range*/) {
    return {};
  }
};

/// `wait_for_tokens()` comes before it reads q or the pool. It syncs the block.
template <class Wait>
NEREID_DEVICE void decode_in_cluster(const PagedParams& params, const WorkRange range,
                                     DecodeControl& control, DecodeTiles& tiles, int warp,
                                     Wait wait_for_tokens) {
  const NoMoreRanges no_more;
  PagePipeline pages(params, no_more, range, warp, tiles.stages[warp],
                     control.of_warp[warp].barriers, NUM_STAGES);
  wait_for_tokens();
  if (!range.is_empty()) {
    if constexpr (USE_TMA) pages.start();
    RangeAttention attention(params, range, tiles.queries[warp]);
    if (range.is_clustered)
      hw::leave_cluster();  // An inbox exists only once its block has started.
    attention.attend(pages, tiles, control.of_warp, warp, false);
  }
  hw::sync_block();
  if (range.is_empty()) return;
  // The next grid's clusters start wherever there is room. Released sooner, they would crowd onto
  // the GPCs that this one leaves idle.
  hw::release_next_grid();
  const RangeMerge merge(params, range);
  merge.merge_warps(tiles.partials, !range.is_clustered,
                    [&](int row) { return RangeMerge::in_inbox(tiles.inbox, row); });
  if (range.is_clustered) merge.merge_cluster(tiles.inbox);
}

}  // namespace nereid::kernel
