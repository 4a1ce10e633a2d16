// Paged attention for a few sequences with one query each. A cluster takes one pack, and its warps
// take the tiles in turns. That needs no schedule, and no merge through global memory.
//
// Constants: those of the headers in attention/ and paged/.
#include "kernel_templates/paged/head_start.cuh"
#include "kernel_templates/paged/prologue.cuh"
#include "kernel_templates/paged/span_attention.cuh"

namespace nereid::kernel {

struct Shared {
  StreamBarriers barriers;
  alignas(paged_control_bytes) ClusterInbox inbox;
  alignas(paged_control_bytes) StreamTiles tiles;
};

struct OneSpan {
  Span span;

  [[nodiscard]] NEREID_DEVICE const Span& first() const { return span; }
  static NEREID_DEVICE Span after(const Span& /*span*/) { return {}; }
};

/// The next grid's clusters start wherever there is room, so if they are released too soon, they
/// crowd onto a few groups of multiprocessors. Small blocks leave room on all.
constexpr bool leaves_room = NUM_WARPS <= 4;

NEREID_KERNEL(nereid_paged, stream_threads, 1, Prologue::Params) {
  auto& shared = hw::shared_memory<Shared>();
  const int warp = warp_index();
  const int turn = static_cast<int>(blockIdx.x) * NUM_WARPS + warp;
  shared.barriers.init(params, warp);
  prefetch_batch(params);
  hw::sync_cluster();  // A block's inbox exists only once it has started.
  hw::wait_for_prior_grid();
  if constexpr (leaves_room) hw::release_next_grid();

  Prologue prologue(params);
  Span span = Span::of(params, static_cast<int>(blockIdx.z));
  span.pack = static_cast<int>(blockIdx.y);
  span.end = span.tiles();
  const OneSpan schedule = {span};
  prologue.finish(shared.tiles.partials);
  PageStream stream(params, schedule, turn, shared.tiles.stages[warp],
                    shared.barriers.of_warp[warp]);
  SpanAttention(params, span, shared.tiles.queries[warp])
      .attend(stream, turn, shared.tiles.partials[warp]);
  hw::sync_block();
  if constexpr (!leaves_room) hw::release_next_grid();
  SpanMerge(params, span).join_cluster(shared.tiles.partials, shared.inbox);
}

}  // namespace nereid::kernel
