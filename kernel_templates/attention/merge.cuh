// Attention over part of a row's keys, and how such parts combine.
#pragma once

#include "kernel_templates/attention/softmax.cuh"

namespace nereid::kernel {

using Float4 = hw::Vector<float, 4>;

/// Four columns of a part: the weighted sum of values, not yet divided by the mass.
struct PartialColumns {
  Mass mass = {minus_infinity, 0};
  Float4 sums = {};
};

template <int Height>
struct PartialTile {
  // The padding spreads the rows of an accumulator over the banks of shared memory.
  alignas(16) float sums[Height][out_columns + 8];
  Mass masses[Height];

  [[nodiscard]] NEREID_DEVICE PartialColumns get(int row, int column) const {
    return {masses[row], *reinterpret_cast<const Float4*>(&sums[row][column])};
  }

  NEREID_DEVICE void set(int row, int column, const PartialColumns& part) {
    if (column == 0) masses[row] = part.mass;
    *reinterpret_cast<Float4*>(&sums[row][column]) = part.sums;
  }
};

/// Combines `total` and `part(0)` to `part(count - 1)`, always in that order. It fetches `Batch` of
/// them before it uses one, so that their latencies overlap.
template <int Batch, class Part>
NEREID_DEVICE PartialColumns merge(int count, float scale, PartialColumns total, Part part) {
  for (int first = 0; first < count; first += Batch) {
    PartialColumns parts[Batch + 1];
    NEREID_UNROLL
    for (int i = 0; i < Batch; ++i) {
      if (first + i < count) parts[i + 1] = part(first + i);
    }
    parts[0] = total;
    total = {};
    NEREID_UNROLL
    for (const auto& each : parts) {
      total.mass.reference = hw::fmax(total.mass.reference, each.mass.reference);
    }
    NEREID_UNROLL
    for (const auto& each : parts) {
      const float factor = each.mass.factor_to(total.mass.reference, scale);
      total.mass.sum = hw::fma(each.mass.sum, factor, total.mass.sum);
      NEREID_UNROLL
      for (int i = 0; i < 4; ++i)
        total.sums.at[i] = hw::fma(each.sums.at[i], factor, total.sums.at[i]);
    }
  }
  return total;
}

}  // namespace nereid::kernel
