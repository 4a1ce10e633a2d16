// The tensor-core products of a batch of steps, by wgmma or by mma.sync.
//
// Constants: DTYPE, USE_WGMMA, and those of tile.cuh.
#pragma once

#include "kernel_templates/hw/mma.cuh"
#include "kernel_templates/hw/wgmma.cuh"
#include "kernel_templates/linear/tile.cuh"

namespace nereid::kernel {

/// The products between two waits. One batch is dequantised while the last one runs. With more than
/// two batches in the loop's body, ptxas serialises wgmma.
constexpr int batch_steps = USE_WGMMA ? chunk_depth / step_depth / 2 : 2;

using Operands = u32[warp_strips][4 * batch_steps];

// `inputs` is the shared address of the chunk's tile of x. Both are templates, so that only the one
// in use is compiled.

template <class T>
struct WarpgroupProducts {
  static constexpr bool is_asynchronous = true;

  static NEREID_DEVICE void start(Sums& sums, Operands& weights, u32 inputs, int first_step,
                                  bool accumulates) {
    const auto x = hw::MatrixDescriptor::at(inputs);
    NEREID_UNROLL
    for (int strip = 0; strip < warp_strips; ++strip) {
      hw::pin(weights[strip]);
      hw::pin(sums[strip]);
    }
    hw::wgmma_fence();
    NEREID_UNROLL
    for (int step = 0; step < batch_steps; ++step) {
      NEREID_UNROLL
      for (int strip = 0; strip < warp_strips; ++strip) {
        hw::wgmma<T, hw::Major::k>(sums[strip], &weights[strip][4 * step],
                                   x + tile_offset(BLOCK_M, 0, (first_step + step) * step_bytes),
                                   accumulates || step != 0);
      }
    }
    hw::wgmma_commit();
  }

  static NEREID_DEVICE void finish_all_but_last() { hw::wgmma_wait<1>(); }

  static NEREID_DEVICE void finish(Sums& sums) {
    hw::wgmma_wait<0>();
    NEREID_UNROLL
    for (int strip = 0; strip < warp_strips; ++strip) hw::pin(sums[strip]);
  }
};

template <class T>
struct WarpProducts {
  static constexpr bool is_asynchronous = false;

  static NEREID_DEVICE void start(Sums& sums, Operands& weights, u32 inputs, int first_step,
                                  bool accumulates) {
    NEREID_UNROLL
    for (int step = 0; step < batch_steps; step += 2) {
      const int byte = (first_step + step) * step_bytes;
      const u32 own = hw::swizzled(
          tile_offset(BLOCK_M, lane_index() % 8, byte % line_bytes + lane_index() / 8 % 4 * 16));
      NEREID_UNROLL
      for (int row = 0; row < BLOCK_M; row += 8) {
        u32 x[4];
        hw::load_matrices(x, inputs + own + tile_offset(BLOCK_M, row, byte - byte % line_bytes));
        NEREID_UNROLL
        for (int strip = 0; strip < warp_strips; ++strip) {
          float* fragment = &sums[strip][row / 2];
          NEREID_UNROLL
          for (int i = 0; i < 4; ++i) fragment[i] = accumulates || step != 0 ? fragment[i] : 0;
          hw::mma<T>(fragment, &weights[strip][4 * step], &x[0]);
          hw::mma<T>(fragment, &weights[strip][4 * step + 4], &x[2]);
        }
      }
    }
  }

  static NEREID_DEVICE void finish_all_but_last() {}
  static NEREID_DEVICE void finish(Sums& /*sums*/) {}
};

}  // namespace nereid::kernel
