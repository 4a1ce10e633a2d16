// out = x W + bias, from packed GPTQ weights. Each block has one tile of the output, or shares it
// with its cluster, split-K.
//
// Constants: USE_TMA, THREADS, and those of the files below.
#include "kernel_templates/common/grid.cuh"
#include "kernel_templates/common/warp_roles.cuh"
#include "kernel_templates/linear/epilogue.cuh"
#include "kernel_templates/linear/loaders.cuh"
#include "kernel_templates/linear/mainloop.cuh"

namespace nereid::kernel {

struct Shared {
  Pipeline<NUM_STAGES> pipeline;
  union alignas(linear_control_bytes) {
    Stages stages;
    Partials partials;
  };
};
static_assert(sizeof(Pipeline<NUM_STAGES>) <= linear_control_bytes);

template <class Loader>
NEREID_DEVICE void consume(const LinearParams& params, const BlockWork& block, int warp,
                           Shared& shared, Loader loader) {
  const WarpWork own(warp);
  Sums sums;
  start_sums(sums, params, block, own);
  LinearMainloop<Loader>(sums, loader, params.zero_offset).run(block, own, shared.stages);
  if constexpr (merges) {
    merge_and_store(sums, shared.partials, params, block, warp);
  } else {
    store_sums(sums, params, block, own);
  }
}

NEREID_KERNEL(nereid_linear, THREADS, 1, LinearParams) {
  auto& shared = hw::shared_memory<Shared>();
  const int warp = warp_index();
  const BlockWork block(params);
  const WarpWork own(warp);
  if constexpr (!USE_TMA) {
    prefetch_weights(params, block, own);
    follow_prior_grid();
    consume(params, block, warp, shared, AsyncLoader(params, block, own, shared.stages));
  } else if (warp < NUM_WARPS) {
    prefetch_weights(params, block, own);
    hw::sync_block_anywhere();
    WarpRoles<1>::become_consumer();
    follow_prior_grid();
    consume(params, block, warp, shared, TmaLoader(shared.pipeline));
  } else {
    if (warp == NUM_WARPS && hw::elect_one()) {
      hw::prefetch_tensor_map(params.x_map);
      shared.pipeline.init(1, NUM_WARPS);
      hw::fence_async_proxy();
    }
    hw::sync_block_anywhere();
    WarpRoles<1>::become_producer();
    if (warp == NUM_WARPS && hw::elect_one())
      produce(params, block, shared.stages, shared.pipeline);
    stand_by_for_merge();
  }
}

}  // namespace nereid::kernel
