// Probes of cp.async, ldmatrix and mma.sync.
#include "kernel_templates/hw/memory.cuh"
#include "kernel_templates/hw/mma.cuh"
#include "tests/kernels/copies.h"
#include "tests/kernels/matrices.h"

namespace nereid::test {

using hw::u32;

NEREID_KERNEL(small_copies, 32, 1, Probe<SmallCopyData>) {
  SmallCopyData& data = *params.data;
  auto& slots = hw::shared_memory<SmallCopyData::Chunk[2][32]>();
  const u32 lane = threadIdx.x;
  for (int group = 0; group < 2; ++group) {
    slots[group][lane] = {{7, 7, 7, 7}};  // So that zeros can only have come from the copy.
    hw::sync_warp();
    hw::copy_async(hw::shared_address(&slots[group][lane]), &data.source[group][lane],
                   (data.invalid >> lane & 1) == 0);
    hw::commit_copies();
  }
  hw::wait_for_copies<1>();
  data.arrived[0][lane] = slots[0][lane];
  if (!data.reads_too_early) hw::wait_for_copies<0>();
  data.arrived[1][lane] = slots[1][lane];
}

NEREID_KERNEL(matrix_loads, 32, 1, Probe<MatrixLoadData>) {
  MatrixLoadData& data = *params.data;
  auto& rows = hw::shared_memory<decltype(data.rows)>();
  const u32 lane = threadIdx.x;
  rows[lane] = data.rows[lane];
  hw::sync_warp();
  const u32 address = hw::shared_address(&rows[data.row_of_lane[lane]]);
  hw::load_matrices(data.plain[lane], address);
  hw::load_matrices_transposed(data.transposed[lane], address);
}

template <class T>
NEREID_DEVICE void multiply(WarpProductData& data) {
  hw::mma<T>(data.d[threadIdx.x], data.a[threadIdx.x], data.b[threadIdx.x]);
}

NEREID_KERNEL(mma_f16, 32, 1, Probe<WarpProductData>) { multiply<hw::f16>(*params.data); }

NEREID_KERNEL(mma_bf16, 32, 1, Probe<WarpProductData>) { multiply<hw::bf16>(*params.data); }

NEREID_KERNEL(mma_f32, 32, 1, Probe<WarpProductData>) { multiply<hw::f32>(*params.data); }

}  // namespace nereid::test
