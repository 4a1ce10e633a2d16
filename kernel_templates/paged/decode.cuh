// Paged attention for a batch in which each sequence has few queries and its own pages.
//
// Constants: those of the headers in attention/ and paged/.
#include "kernel_templates/paged/head_start.cuh"
#include "kernel_templates/paged/prologue.cuh"
#include "kernel_templates/paged/streaming.cuh"

namespace nereid::kernel {

struct Shared {
  StreamControl control;
  alignas(paged_control_bytes) StreamTiles tiles;
};
static_assert(sizeof(StreamControl) <= paged_control_bytes);

NEREID_KERNEL(nereid_paged, stream_threads, 1, Prologue::Params) {
  auto& shared = hw::shared_memory<Shared>();
  const int warp = warp_index();
  shared.control.init(params, warp);
  prefetch_batch(params);
  const EarlyPiece early(params, warp);
  follow_prior_grid();
  Prologue prologue(params);
  early.prefetch();

  const StreamSchedule schedule(params);
  prologue.finish(shared.tiles.partials);
  Streaming(params, schedule, shared.control, shared.tiles, warp).run();
  clear_padding(params, warp);
}

}  // namespace nereid::kernel
