// The probe of arithmetic on pairs.
#include "kernel_templates/hw/pairs.cuh"
#include "tests/kernels/weights.h"

namespace nereid::test {

NEREID_KERNEL(pair_arithmetic, 32, 1, Probe<PairData>) {
  if (threadIdx.x != 0) return;
  PairData& data = *params.data;
  data.differences[0] = hw::subtract_pairs<hw::f16>(data.a[0], data.b[0]);
  data.differences[1] = hw::subtract_pairs<hw::bf16>(data.a[1], data.b[1]);
  data.products[0] = hw::multiply_pairs<hw::f16>(data.a[0], data.b[0]);
  data.products[1] = hw::multiply_pairs<hw::bf16>(data.a[1], data.b[1]);
  data.masked = hw::mask_and_set(data.masked, 0x00ff00ff, 0x64006401);
}

}  // namespace nereid::test
