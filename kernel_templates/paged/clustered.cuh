// Paged attention for a few sequences with one query each. A cluster takes one query tile, and its
// warps split the keys. That needs no scheduler, and no merge through global memory.
//
// Constants: those of the headers in attention/ and paged/.
#include "kernel_templates/paged/decode/prefetch.cuh"
#include "kernel_templates/paged/decode/prologue.cuh"
#include "kernel_templates/paged/decode/range_attention.cuh"

namespace nereid::kernel {

struct Shared {
  DecodeBarriers barriers;
  alignas(paged_control_bytes) PartialRow inbox[cluster_inbox_rows(decode_rows)];
  alignas(paged_control_bytes) DecodeTiles tiles;
};

struct OneRange {
  WorkRange range;

  [[nodiscard]] NEREID_DEVICE const WorkRange& first() const { return range; }
  static NEREID_DEVICE WorkRange after(const WorkRange& /*range*/) { return {}; }
};

/// The next grid's clusters start wherever there is room, so if they are released too soon, they
/// crowd onto a few GPCs. Small blocks leave room on all.
constexpr bool leaves_room = NUM_WARPS <= 4;

NEREID_KERNEL(nereid_paged, decode_threads, 1, Prologue<CACHE_BATCH != 0>::Params) {
  auto& shared = hw::shared_memory<Shared>();
  const int warp = warp_index();
  const int rank = static_cast<int>(blockIdx.x) * NUM_WARPS + warp;
  shared.barriers.init(params, warp);
  prefetch_batch(params);
  hw::sync_cluster();  // A block's inbox exists only once it has started.
  hw::wait_for_prior_grid();
  if constexpr (leaves_room) hw::release_next_grid();

  Prologue<CACHE_BATCH != 0> prologue(params);
  WorkRange range = WorkRange::of(params, static_cast<int>(blockIdx.z));
  range.query_tile = static_cast<int>(blockIdx.y);
  range.end = range.key_tiles();
  const OneRange ranges = {range};
  prologue.finish(shared.tiles.partials);
  PagePipeline pages(params, ranges, rank, shared.tiles.stages[warp],
                     shared.barriers.of_warp[warp]);
  RangeAttention(params, range, shared.tiles.queries[warp])
      .attend(pages, rank, shared.tiles.partials[warp]);
  hw::sync_block();
  if constexpr (!leaves_room) hw::release_next_grid();
  RangeMerge(params, range).join_cluster(shared.tiles.partials, shared.inbox);
}

}  // namespace nereid::kernel
