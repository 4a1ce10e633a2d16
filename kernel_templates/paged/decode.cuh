// Paged attention for a batch in which each sequence has few queries and its own pages.
//
// Constants: those of the headers in attention/ and paged/.
#include "kernel_templates/paged/decode/mainloop.cuh"
#include "kernel_templates/paged/decode/prefetch.cuh"
#include "kernel_templates/paged/decode/prologue.cuh"

namespace nereid::kernel {

struct Shared {
  DecodeControl control;
  alignas(paged_control_bytes) DecodeTiles tiles;
};
static_assert(sizeof(DecodeControl) <= paged_control_bytes);

NEREID_KERNEL(nereid_paged, decode_threads, 1, Prologue<CACHE_BATCH != 0>::Params) {
  auto& shared = hw::shared_memory<Shared>();
  const int warp = warp_index();
  shared.control.init(params, warp);
  prefetch_batch(params);
  const EarlyPiece early(params, warp);
  follow_prior_grid();
  Prologue<CACHE_BATCH != 0> prologue(params);
  early.prefetch();

  const StreamSchedule schedule(params);
  prologue.finish(shared.tiles.partials);
  DecodeMainloop(params, schedule, shared.control, shared.tiles, warp).run();
  clear_padding(params, warp);
}

}  // namespace nereid::kernel
