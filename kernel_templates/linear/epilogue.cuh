// Where a tile's sums start, and how they are added up and stored.
//
// Constants: DTYPE, and those of tile.cuh.
#pragma once

#include "kernel_templates/common/barriers.cuh"
#include "kernel_templates/linear/tile.cuh"

namespace nereid::kernel {

/// A lane's sums for 8 rows of x: two rows of its first output, and then of its second.
using Fragment = hw::Vector<float, 4>;
constexpr int row_fragments = BLOCK_M / 8;
constexpr bool merges = slices > 1 || CLUSTERED;

struct Partials {
  Fragment of[slices][block_strips * row_fragments][warp_size];
};

NEREID_DEVICE int own_column(int strip) { return strip * strip_columns + lane_index() / 4 * 2; }

NEREID_DEVICE int own_row(const BlockWork& block) { return block.first_row + lane_index() % 4 * 2; }

/// The first part of each sum starts at the bias, whose load then hides behind that of the weights.
NEREID_DEVICE void start_sums(Sums& sums, const LinearParams& params, const BlockWork& block,
                              const WarpWork& warp) {
  const int first_strip = block.first_strip + warp.strip;
  float bias[warp_strips][2] = {};
  if (params.bias != nullptr && block.split == 0 && warp.slice == 0 &&
      first_strip < params.strips) {
    NEREID_UNROLL
    for (int i = 0; i < 2 * warp_strips; ++i) {
      const hw::u16 bits =
          params.bias[(own_column(first_strip + i / 2) + i % 2) * params.bias_stride];
      bias[i / 2][i % 2] =
          params.bias_is_f16 ? hw::widen(hw::f16{bits}) : hw::widen(hw::bf16{bits});
    }
  }
  NEREID_UNROLL
  for (int strip = 0; strip < warp_strips; ++strip) {
    NEREID_UNROLL
    for (int i = 0; i < BLOCK_M / 2; ++i) sums[strip][i] = bias[strip][i / 2 % 2];
  }
}

NEREID_DEVICE void store_fragment(const LinearParams& params, int strip, int row,
                                  const float* sums) {
  DTYPE* out = static_cast<DTYPE*>(params.out) + row * params.out_stride + own_column(strip);
  NEREID_UNROLL
  for (int i = 0; i < 2; ++i) {
    if (row + i < params.rows)
      *reinterpret_cast<u32*>(out + i * params.out_stride) = hw::pack<DTYPE>(sums[i], sums[2 + i]);
  }
}

NEREID_DEVICE void store_sums(const Sums& sums, const LinearParams& params, const BlockWork& block,
                              const WarpWork& warp) {
  const int first_strip = block.first_strip + warp.strip;
  if (first_strip >= params.strips) return;
  NEREID_UNROLL
  for (int i = 0; i < row_fragments; ++i) {
    NEREID_UNROLL
    for (int strip = 0; strip < warp_strips; ++strip)
      store_fragment(params, first_strip + strip, own_row(block) + 8 * i, &sums[strip][4 * i]);
  }
}

NEREID_DEVICE void write_partials(const Sums& sums, Partials& partials, const WarpWork& warp) {
  NEREID_UNROLL
  for (int strip = 0; strip < warp_strips; ++strip) {
    NEREID_UNROLL
    for (int i = 0; i < row_fragments; ++i) {
      const float* own = &sums[strip][4 * i];
      partials.of[warp.slice][(warp.strip + strip) * row_fragments + i][lane_index()] = {
          {own[0], own[1], own[2], own[3]}};
    }
  }
}

/// Adds one fragment's parts in a fixed order. A read from another block is slow, so several go
/// at once.
NEREID_DEVICE Fragment add_parts(Partials& partials, u32 fragment, int splits) {
  constexpr int together = CLUSTERED ? hw::max(8 / slices, 1) : 1;
  Fragment total = {};
  NEREID_NO_UNROLL
  for (int first = 0; first < splits; first += together) {
    Fragment parts[together][slices] = {};
    NEREID_UNROLL
    for (int i = 0; i < together; ++i) {
      if (i != 0 && first + i >= splits) break;
      const Partials& source = CLUSTERED ? hw::in_block(partials, first + i) : partials;
      NEREID_UNROLL
      for (int slice = 0; slice < slices; ++slice)
        parts[i][slice] = source.of[slice][fragment][lane_index()];
    }
    NEREID_UNROLL
    for (int part = 0; part < together * slices; ++part) {
      NEREID_UNROLL
      for (int i = 0; i < 4; ++i) total.at[i] += parts[part / slices][part % slices].at[i];
    }
  }
  return total;
}

/// The warps of the cluster divide the fragments.
NEREID_DEVICE void merge_and_store(const Sums& sums, Partials& partials, const LinearParams& params,
                                   const BlockWork& block, int warp) {
  sync_consumers();  // The partials lie over the stages.
  write_partials(sums, partials, WarpWork(warp));
  if constexpr (CLUSTERED) {
    hw::sync_cluster();
  } else {
    sync_consumers();
  }
  const int splits = CLUSTERED ? params.splits : 1;
  NEREID_NO_UNROLL
  for (u32 fragment = warp * splits + block.split; fragment < block_strips * row_fragments;
       fragment += NUM_WARPS * splits) {
    const int strip = block.first_strip + static_cast<int>(fragment / row_fragments);
    const int row = own_row(block) + static_cast<int>(fragment % row_fragments) * 8;
    if (strip < params.strips && row < params.rows)
      store_fragment(params, strip, row, add_parts(partials, fragment, splits).at);
  }
  hw::sync_warp();
  if constexpr (CLUSTERED) hw::leave_cluster();
}

/// A cluster's barriers count the producers too.
NEREID_DEVICE void stand_by_for_merge() {
  if constexpr (CLUSTERED) {
    hw::sync_warp();
    hw::sync_cluster();
    hw::leave_cluster();
  }
}

}  // namespace nereid::kernel
