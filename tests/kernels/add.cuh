// Constants: AMOUNT, VARIANT.
#include "kernel_templates/hw/thread.cuh"
#include "tests/kernels/add.h"

namespace nereid::test {

static_assert(VARIANT != does_not_compile, "this variant does not compile");

NEREID_KERNEL(nereid_add, 32, 1, AddParams) {
  if (threadIdx.x != 0) return;
  float& value = params.values[blockIdx.x];
  if (VARIANT != leaves_poison || blockIdx.x != 0) params.before[blockIdx.x] = value;
  value += VARIANT == wrong_sum ? AMOUNT + 1 : AMOUNT;
}

}  // namespace nereid::test
