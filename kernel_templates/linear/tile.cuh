// A block's tile of the output, its share of the inputs, and its shared memory.
//
// Constants: BITS, GROUP_SIZE, HAS_ZEROS, BLOCK_M, BLOCK_N, WARP_N, NUM_WARPS, NUM_STAGES and
// CLUSTERED.
#pragma once

#include "kernel_templates/common/warp.cuh"
#include "kernel_templates/linear/params.h"

namespace nereid::kernel {

constexpr LinearTile tile = {
    {BITS, GROUP_SIZE, HAS_ZEROS != 0}, BLOCK_M, BLOCK_N, WARP_N, NUM_WARPS};
constexpr int chunk_depth = tile.format.depth();
constexpr int chunk_bytes = tile.format.bytes();
constexpr int block_strips = tile.strips();
constexpr int warp_strips = tile.warp_strips();
constexpr int slice_warps = tile.slice_warps();
constexpr int slices = tile.slices();
constexpr int input_bytes = tile.input_bytes();

/// A warp's accumulators. The weights are the left operand, so rows of x are their columns.
using Sums = float[warp_strips][BLOCK_M / 2];

struct Stages {
  u8 inputs[NUM_STAGES][slices][input_bytes];
  u8 weights[NUM_STAGES][block_strips][slices][chunk_bytes];
};

/// The grid is [splits, column tiles, row tiles].
struct BlockWork {
  int split;
  int first_strip;
  int first_row;
  int first_chunk;
  int end_chunk;

  explicit NEREID_DEVICE BlockWork(const LinearParams& params)
      : split(CLUSTERED ? static_cast<int>(blockIdx.x) : 0),
        first_strip(static_cast<int>(blockIdx.y) * block_strips),
        first_row(static_cast<int>(blockIdx.z) * BLOCK_M),
        first_chunk(CLUSTERED ? split * params.split_chunks + hw::min(split, params.longer_splits)
                              : 0),
        end_chunk(first_chunk + params.split_chunks +
                  (CLUSTERED && split < params.longer_splits ? 1 : 0)) {}
};

struct WarpWork {
  int slice;
  int strip;  // Its first, within the block.

  explicit NEREID_DEVICE WarpWork(u32 warp)
      : slice(slices == 1 ? 0 : static_cast<int>(warp / slice_warps)),
        strip(static_cast<int>(warp % slice_warps) * warp_strips) {}
};

NEREID_DEVICE const u8* chunk_in_memory(const LinearParams& params, int strip, int chunk) {
  return params.weights + strip * params.strip_bytes + i64{chunk} * chunk_bytes;
}

}  // namespace nereid::kernel
