// Attention over part of a row's keys, and how such parts combine.
#pragma once

#include "kernel_templates/attention/core/epilogue.cuh"
#include "kernel_templates/common/barriers.cuh"

namespace nereid::kernel {

using Float4 = hw::Vector<float, 4>;

/// A thread's share of one row of a part: the weighted sums of values, not yet divided by the
/// state. It has `Quads` runs of four columns, spread evenly over the row.
template <int Quads>
struct PartialColumns {
  static constexpr int spacing = slice_width / Quads;

  SoftmaxState state = {minus_infinity, 0};
  Float4 sums[Quads] = {};

  /// `first` is the first of its columns.
  static NEREID_DEVICE PartialColumns read(const SoftmaxState& state, const float* first) {
    PartialColumns part = {state};
    NEREID_UNROLL
    for (int i = 0; i < Quads; ++i)
      part.sums[i] = *reinterpret_cast<const Float4*>(first + i * spacing);
    return part;
  }
};

/// The runs of four columns that a thread merges, where there are many rows.
constexpr int wide_quads = hw::power_of_two_factor(slice_width / 4, 4);

template <int Height>
struct PartialTile {
  // The padding spreads the rows of an accumulator over the banks of shared memory.
  alignas(16) float sums[Height][out_columns + 8];
  SoftmaxState states[Height];

  /// Takes a thread's part of row `which` of an accumulator.
  template <int Interleave>
  NEREID_DEVICE void take(int row, const float (&accumulator)[out_columns / 2], int which,
                          SoftmaxState state) {
    if (lane_index() % 4 == 0) states[row] = state;
    NEREID_UNROLL
    for (int i = 2 * which; i < out_columns / 2; i += 4) {
      float* first = &sums[row][output_column<Interleave>(i)];
      if constexpr (Interleave == 1) {
        *reinterpret_cast<hw::Vector<float, 2>*>(first) = {accumulator[i], accumulator[i + 1]};
      } else {
        first[0] = accumulator[i];
        first[Interleave] = accumulator[i + 1];
      }
    }
  }

  template <int Quads>
  [[nodiscard]] NEREID_DEVICE PartialColumns<Quads> get(int row, int column) const {
    return PartialColumns<Quads>::read(states[row], &sums[row][column]);
  }

  template <int Quads>
  NEREID_DEVICE void set(int row, int column, const PartialColumns<Quads>& part) {
    if (column == 0) states[row] = part.state;
    NEREID_UNROLL
    for (int i = 0; i < Quads; ++i)
      *reinterpret_cast<Float4*>(&sums[row][column + i * part.spacing]) = part.sums[i];
  }
};

/// Combines `total` and `part(0)` to `part(count - 1)`, always in that order. It fetches `Batch` of
/// them before it uses one, so that their latencies overlap.
template <int Batch, int Quads, class Part>
NEREID_DEVICE PartialColumns<Quads> merge(PartialColumns<Quads> total, int count, float scale,
                                          Part part) {
  NEREID_NO_UNROLL
  for (int first = 0; first < count; first += Batch) {
    PartialColumns<Quads> parts[Batch + 1];
    NEREID_UNROLL
    for (int i = 0; i < Batch; ++i) {
      if (first + i < count) parts[i + 1] = part(first + i);
    }
    parts[0] = total;
    total = {};
    NEREID_UNROLL
    for (const auto& each : parts) {
      total.state.running_max = hw::fmax(total.state.running_max, each.state.running_max);
    }
    // Where all are empty, -inf less -inf would be NaN.
    const float top = total.state.running_max == minus_infinity ? 0 : total.state.running_max;
    NEREID_UNROLL
    for (const auto& each : parts) {
      const float factor = hw::exp2((each.state.running_max - top) * scale);
      total.state.sum = hw::fma(each.state.sum, factor, total.state.sum);
      NEREID_UNROLL
      for (int i = 0; i < 4 * Quads; ++i) {
        float& sum = total.sums[i / 4].at[i % 4];
        sum = hw::fma(each.sums[i / 4].at[i % 4], factor, sum);
      }
    }
  }
  return total;
}

/// Finishes and writes a thread's share of a row, once it holds all of that row's keys.
template <int Quads>
NEREID_DEVICE void store_columns(const ScoreParams& params, RowFinder out, RowFinder lse,
                                 const QueryRow& row, int column,
                                 const PartialColumns<Quads>& total) {
  const auto exists = [&](int quad) {
    return slices == 1 || column + quad * total.spacing < VALUE_DIM;
  };
  float top = 0;
  NEREID_UNROLL
  for (int i = 0; i < 4 * Quads; ++i) {
    if (exists(i / 4)) top = hw::fmax(top, hw::fabs(total.sums[i / 4].at[i % 4]));
  }
  RowEnd end(params, row, total.state);
  end.keep_finite(top);
  auto* target = out.at<OUT_DTYPE>(row);
  NEREID_UNROLL
  for (int quad = 0; quad < Quads; ++quad) {
    Float4 values;
    NEREID_UNROLL
    for (int i = 0; i < 4; ++i) values.at[i] = end.finish(total.sums[quad].at[i]);
    if (exists(quad))
      store_four(target, column + quad * total.spacing, out.rows.element_stride, values);
  }
  if (column == 0 && lse.rows.data != nullptr) *lse.at<float>(row) = end.lse;
}

}  // namespace nereid::kernel
