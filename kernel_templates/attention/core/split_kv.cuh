// Split-KV: each part of a row's keys leaves a partial result, and those merge in a fixed order.
// The parts of a cluster lie in its blocks' shared memory, and all others in the workspace.
#pragma once

#include "kernel_templates/attention/core/epilogue.cuh"
#include "kernel_templates/common/barriers.cuh"
#include "kernel_templates/hw/memory.cuh"

namespace nereid::kernel {

using Float4 = hw::Vector<float, 4>;

/// A thread's share of a row: sums of values that are not yet divided by the softmax's sum. It has
/// `Quads` runs of four columns, spread evenly over the row.
template <int Quads>
struct PartialColumns {
  static constexpr int spacing = slice_width / Quads;

  SoftmaxState state = {minus_infinity, 0};
  Float4 sums[Quads] = {};
};

/// The runs of four columns that a thread merges, where there are many rows.
constexpr int wide_quads = hw::power_of_two_factor(slice_width / 4, 4);

/// The padding spreads the rows of an accumulator over the banks of shared memory.
struct alignas(32) PartialRow {
  float sums[out_columns];
  SoftmaxState state;

  /// Takes a thread's part of row `which` of an accumulator.
  template <int Interleave>
  NEREID_DEVICE void take(const float (&accumulator)[out_columns / 2], int which,
                          SoftmaxState of_row) {
    if (lane_index() % 4 == 0) state = of_row;
    NEREID_UNROLL
    for (int i = 2 * which; i < out_columns / 2; i += 4) {
      float* first = &sums[output_column<Interleave>(i)];
      if constexpr (Interleave == 1) {
        *reinterpret_cast<hw::Vector<float, 2>*>(first) = {accumulator[i], accumulator[i + 1]};
      } else {
        first[0] = accumulator[i];
        first[Interleave] = accumulator[i + 1];
      }
    }
  }

  template <int Quads>
  [[nodiscard]] NEREID_DEVICE PartialColumns<Quads> get(int column) const {
    PartialColumns<Quads> part = {state};
    NEREID_UNROLL
    for (int i = 0; i < Quads; ++i)
      part.sums[i] = *reinterpret_cast<const Float4*>(&sums[column + i * part.spacing]);
    return part;
  }

  template <int Quads>
  NEREID_DEVICE void set(int column, const PartialColumns<Quads>& part) {
    if (column == 0) state = part.state;
    NEREID_UNROLL
    for (int i = 0; i < Quads; ++i)
      *reinterpret_cast<Float4*>(&sums[column + i * part.spacing]) = part.sums[i];
  }
};
static_assert(sizeof(PartialRow) == tile_shape.partial_row_bytes());

/// Combines `total` and these columns of `row(0)` to `row(count - 1)`, always in that order. It
/// fetches `Batch` of them before it uses one, so that their latencies overlap.
template <int Batch, int Quads, class Row>
NEREID_DEVICE PartialColumns<Quads> merge(PartialColumns<Quads> total, int column, int count,
                                          float scale, Row row) {
  NEREID_NO_UNROLL
  for (int first = 0; first < count; first += Batch) {
    PartialColumns<Quads> parts[Batch + 1];
    NEREID_UNROLL
    for (int i = 0; i < Batch; ++i) {
      if (first + i < count) parts[i + 1] = row(first + i)->template get<Quads>(column);
    }
    parts[0] = total;
    total = {};
    float& top = total.state.running_max;
    NEREID_UNROLL
    for (const auto& each : parts) top = hw::fmax(top, each.state.running_max);
    const float shift = top == minus_infinity ? 0 : top;  // -inf less -inf would be NaN.
    NEREID_UNROLL
    for (const auto& each : parts) {
      const float factor = hw::exp2((each.state.running_max - shift) * scale);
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

/// One of the threads that do a job together.
struct Worker {
  u32 rank = threadIdx.x;
  u32 count = NUM_WARPS * warp_size;

  static NEREID_DEVICE Worker of_block(u32 block, u32 blocks) {
    return {block * NUM_WARPS * warp_size + threadIdx.x, blocks * NUM_WARPS * warp_size};
  }
};

/// The merge of `parts` tiles of `rows` rows, which begin at `store.part(i)`. Each total goes to
/// `finish(row, column, total)`.
template <int Quads, int Batch, class Store, class Finish>
NEREID_DEVICE void merge_tiles(const Store& store, int parts, int rows, float scale, Worker worker,
                               Finish finish) {
  constexpr u32 per_row = slice_width / 4 / Quads;
  NEREID_NO_UNROLL
  for (u32 share = worker.rank; share < rows * per_row; share += worker.count) {
    const auto row = static_cast<int>(share / per_row);
    const auto column = static_cast<int>(share % per_row * 4);
    finish(row, column,
           merge<Batch>(store.part(0)[row].template get<Quads>(column), column, parts - 1, scale,
                        [&](int i) { return store.part(i + 1) + row; }));
  }
}

/// Each block of a cluster has its part at the same place, and merges a share of the rows. All
/// threads of the cluster call `hw::sync_cluster` before, and `hw::leave_cluster` after.
struct ClusterStore {
  PartialRow* own;

  [[nodiscard]] NEREID_DEVICE const PartialRow* part(int block) const {
    return &hw::in_block(*own, block);
  }
};

/// Parts at even steps in global or shared memory, though the first may lie further on. In decoding
/// the last block to finish merges them, so none waits for another.
struct WorkspaceStore {
  PartialRow* start;
  int step;
  int first_offset;

  [[nodiscard]] NEREID_DEVICE PartialRow* part(int index) const {
    return start + (index == 0 ? first_offset : index * step);
  }
  /// One thread calls it after a barrier. The last leaves the counter at 0 for the next launch.
  static NEREID_DEVICE bool arrives_last(u32& arrivals, u32 parts) {
    const bool is_last = hw::count_arrival(&arrivals) == parts - 1;
    if (is_last) arrivals = 0;
    return is_last;
  }
};

/// Finishes and writes a thread's share of a row, once it holds all of that row's keys.
template <int Quads>
NEREID_DEVICE void store_columns(const ScoreParams& params, RowFinder out, RowFinder lse,
                                 const QueryRow& row, int column,
                                 const PartialColumns<Quads>& total) {
  if (!row.exists()) return;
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
