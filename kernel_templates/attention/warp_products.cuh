// The two products of attention for one warp's 16 rows, by mma.sync from swizzled tiles.
#pragma once

#include "kernel_templates/attention/tile.h"
#include "kernel_templates/hw/mma.cuh"
#include "kernel_templates/warp.cuh"

namespace nereid::kernel {

/// scores = query keys^T
NEREID_DEVICE void multiply_keys(float (&scores)[BLOCK_WIDTH / 2], const u32 (&query)[HEAD_DIM / 4],
                                 const u8* keys) {
  NEREID_UNROLL
  for (float& score : scores) score = 0;
  const int lane = lane_index();
  NEREID_UNROLL
  for (int column = 0; column < HEAD_DIM; column += 16) {
    NEREID_UNROLL
    for (int key = 0; key < BLOCK_WIDTH; key += 16) {
      const u32 offset =
          tile_offset(BLOCK_WIDTH, key + lane / 16 * 8 + lane % 8, column + lane / 8 % 2 * 8);
      u32 matrices[4];
      hw::load_matrices(matrices, hw::shared_address(keys) + hw::swizzled(offset));
      hw::mma<DTYPE>(&scores[key / 2], &query[column / 4], &matrices[0]);
      hw::mma<DTYPE>(&scores[key / 2 + 4], &query[column / 4], &matrices[2]);
    }
  }
}

/// out += weights values. Rows from `valid_keys` on count as zeros: a weight of 0 is not enough,
/// since stale memory may hold NaN.
NEREID_DEVICE void multiply_values(float (&out)[HEAD_DIM / 2],
                                   const u32 (&weights)[BLOCK_WIDTH / 4], const u8* values,
                                   int valid_keys) {
  const int lane = lane_index();
  const auto keep = [&](int first_key) {
    const int valid = valid_keys - first_key - lane % 4 * 2;
    return (valid > 0 ? 0xffffU : 0) | (valid > 1 ? 0xffff0000U : 0);
  };
  NEREID_UNROLL
  for (int key = 0; key < BLOCK_WIDTH; key += 16) {
    NEREID_UNROLL
    for (int column = 0; column < HEAD_DIM; column += 16) {
      const u32 offset = tile_offset(BLOCK_WIDTH, key + lane % 16, column + lane / 16 * 8);
      u32 matrices[4];
      hw::load_matrices_transposed(matrices, hw::shared_address(values) + hw::swizzled(offset));
      NEREID_UNROLL
      for (int i = 0; i < 4; ++i) matrices[i] &= keep(key + i % 2 * 8);
      hw::mma<DTYPE>(&out[column / 2], &weights[key / 4], &matrices[0]);
      hw::mma<DTYPE>(&out[column / 2 + 4], &weights[key / 4], &matrices[2]);
    }
  }
}

}  // namespace nereid::kernel
