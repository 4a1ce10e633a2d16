// Kernels with the bugs that the interpreter is there to find. None may run on a GPU.
#include "kernel_templates/hw/memory.cuh"
#include "kernel_templates/hw/mma.cuh"
#include "kernel_templates/hw/tma.cuh"
#include "kernel_templates/hw/wgmma.cuh"
#include "tests/kernels/probe.h"

namespace nereid::test {

// NOLINTBEGIN(misc-unused-parameters,clang-diagnostic-unused-parameter): most have no output.
using hw::u32;
using Params = Probe<u32[96]>;

NEREID_KERNEL(unwritten_shared_memory, 32, 1, Params) {
  u32& slot = hw::shared_memory<u32[32]>()[threadIdx.x];
  (*params.data)[32 * blockIdx.x + threadIdx.x] = slot;
  slot = 0;
}

NEREID_KERNEL(missing_block_barrier, 64, 1, Params) {
  auto& slots = hw::shared_memory<u32[64]>();
  hw::sync_block();
  slots[threadIdx.x] = 1;
  hw::sync_warp();
  (*params.data)[threadIdx.x] = slots[threadIdx.x ^ 32];
}

NEREID_KERNEL(deadlock, 96, 1, Params) {
  auto& barrier = hw::shared_memory<hw::Mbarrier[2]>()[1];
  if (threadIdx.x == 0) barrier.init(1);
  hw::sync_block();
  if (threadIdx.x / 32 == 0) hw::barrier_sync(3, 64);
  if (threadIdx.x / 32 == 1) barrier.wait(0);
  if (threadIdx.x / 16 == 4) hw::sync_warp();
}

NEREID_KERNEL(diverged_warp, 32, 1, Params) {
  u32 matrices[4];
  if (threadIdx.x < 16) {
    hw::sync_warp();
  } else {
    hw::load_matrices(matrices, 0);
  }
}

NEREID_KERNEL(mbarrier_without_init, 32, 1, Params) { hw::shared_memory<hw::Mbarrier>().arrive(); }

NEREID_KERNEL(copy_past_shared_memory, 32, 1, Params) {
  hw::copy_async(probe_shared_bytes, params.data, true);
}

NEREID_KERNEL(misaligned_copy, 32, 1, Params) { hw::copy_async(0, &(*params.data)[1], true); }

NEREID_DEVICE void start_product(float (&d)[8]) {
  const auto operand = hw::MatrixDescriptor::at(0);
  hw::wgmma<hw::f16, hw::Major::k>(d, operand, operand, false);
  hw::wgmma_commit();
}

NEREID_KERNEL(wgmma_without_fence, 128, 1, Params) {
  float d[8];
  start_product(d);
}

NEREID_KERNEL(wgmma_without_wait, 128, 1, Params) {
  float d[8];
  hw::wgmma_fence();
  start_product(d);
}
// NOLINTEND(misc-unused-parameters,clang-diagnostic-unused-parameter)

}  // namespace nereid::test
