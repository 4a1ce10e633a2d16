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
  follow_prior_grid();
  Prologue<CACHE_BATCH != 0> prologue(params);
  prefetch_first_keys(params, warp);
  const WarpBatch batch = {params};
  const DecodeScheduler scheduler(batch, batch.work(),
                                  [](u32 /*decode_blocks*/) { return blockIdx.x; });
  prologue.finish(shared.tiles.partials);
  decode(params, scheduler, shared.control, shared.tiles, warp);
  clear_padding(params, warp);
}

}  // namespace nereid::kernel
