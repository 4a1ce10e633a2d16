// One instruction that older chips lack in each kernel. None may run on a GPU.
#include "kernel_templates/hw/tma.cuh"
#include "kernel_templates/hw/wgmma.cuh"
#include "tests/kernels/probe.h"

namespace nereid::test {

// NOLINTBEGIN(misc-unused-parameters,clang-diagnostic-unused-parameter): most have no output.
using Params = Probe<hw::u32>;

NEREID_KERNEL(cluster_barrier, 32, 1, Params) { hw::sync_cluster(); }

NEREID_KERNEL(remote_shared_memory, 32, 1, Params) {
  hw::in_block(hw::shared_memory<hw::u32>(), 0) = 1;
}

NEREID_KERNEL(election, 32, 1, Params) { hw::elect_one(); }

NEREID_KERNEL(expected_bytes, 32, 1, Params) {
  if (threadIdx.x != 0) return;
  auto& barrier = hw::shared_memory<hw::Mbarrier>();
  barrier.init(1);
  barrier.arrive_expecting(0);
}

NEREID_KERNEL(mbarrier_wait, 32, 1, Params) {
  if (threadIdx.x != 0) return;
  auto& barrier = hw::shared_memory<hw::Mbarrier>();
  barrier.init(1);
  barrier.wait(1);
}

NEREID_KERNEL(map_prefetch, 32, 1, Params) { hw::prefetch_tensor_map(params.map); }

NEREID_KERNEL(box_prefetch, 32, 1, Params) { hw::tma_prefetch(params.map, {0, 0, 0, 0}); }

NEREID_KERNEL(box_copy, 32, 1, Params) {
  hw::tma_load(1024, params.map, {0, 0, 0, 0}, hw::shared_memory<hw::Mbarrier>());
}

NEREID_KERNEL(warpgroup_fence, 32, 1, Params) { hw::wgmma_fence(); }

NEREID_KERNEL(register_budget, 32, 1, Params) { hw::shrink_registers<24>(); }

/// These are left out where the chip lacks them.
NEREID_KERNEL(dependent_launch, 32, 1, Params) {
  hw::wait_for_prior_grid();
  hw::release_next_grid();
  hw::fence_async_proxy();
  *params.data = 1;
}
// NOLINTEND(misc-unused-parameters,clang-diagnostic-unused-parameter)

}  // namespace nereid::test
