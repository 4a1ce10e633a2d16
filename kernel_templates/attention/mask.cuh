#pragma once

#include "kernel_templates/attention/softmax.cuh"

namespace nereid::kernel {

/// Keeps the first `visible` columns of each row. It selects rather than adds, so that NaN in a
/// hidden key does no harm.
template <int N>
NEREID_DEVICE void mask_columns(float (&scores)[N], const int (&visible)[2]) {
  const int first_column = lane_index() % 4 * 2;
  NEREID_UNROLL
  for (int i = 0; i < N; ++i) {
    if (column_of(i) >= visible[row_of(i)] - first_column) scores[i] = minus_infinity;
  }
}

}  // namespace nereid::kernel
