// Flash attention: a main loop over contiguous keys and values, in a persistent grid.
//
// Constants: those of the headers in attention/, and RESIDENT_BLOCKS.
#include "kernel_templates/attention/core/padding.cuh"
#include "kernel_templates/attention/mainloop.cuh"
#include "kernel_templates/common/grid.cuh"
#include "kernel_templates/flash/job.cuh"

namespace nereid::kernel {

using Loop = Mainloop<FlashJob>;

constexpr bool uses_tma = USE_WGMMA && !is_f32;

struct Shared {
  Loop::Control control;
  QueryTile split_tile;
  union alignas(mainloop_control_bytes) {
    Loop::Tiles tiles;
    PartialRow part[TILE_HEIGHT];
  };
};
static_assert(sizeof(Loop::Control) + sizeof(QueryTile) <= mainloop_control_bytes);

NEREID_KERNEL(nereid_flash, Loop::threads, RESIDENT_BLOCKS, FlashParams) {
  auto& shared = hw::shared_memory<Shared>();
  if constexpr (USE_WGMMA) {
    if (threadIdx.x == 0) shared.control.init();
    if (SPLITS_KEYS && threadIdx.x == 2 * warp_size) shared.split_tile = {};
    if (uses_tma && threadIdx.x == warp_size) {
      hw::prefetch_tensor_map(params.q_map);
      hw::prefetch_tensor_map(params.k_map);
      hw::prefetch_tensor_map(params.v_map);
    }
    hw::sync_block();
  }

  FlashJob job(params, shared.part, shared.split_tile);
  const int warp = warp_index();
  if (warp < NUM_WARPS) {
    Loop::become_consumer();
    follow_prior_grid();
    if constexpr (PACKED) {
      clear_padding(params.query_offsets, params.sequences, params.queries, params.kv_heads * GROUP,
                    params.out, params.lse, warp);
    }
    Loop::consume(job, shared.control, shared.tiles, warp);
    job.finish_split<true>();
  } else {
    Loop::become_producer();
    if constexpr (PACKED || UserFunction::has_range) hw::wait_for_prior_grid();  // To schedule.
    Loop::produce(job, shared.control, shared.tiles, warp);
    job.finish_split<false>();
  }
}

}  // namespace nereid::kernel
