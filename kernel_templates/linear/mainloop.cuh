// Multiplies a warp's chunks of weights by x.
//
// Constants: DTYPE, USE_WGMMA, SCALES_SUMS, and those of tile.cuh.
#pragma once

#include "kernel_templates/linear/dequantise.cuh"
#include "kernel_templates/linear/products.cuh"

namespace nereid::kernel {

/// With few rows there are fewer sums than weights, so under SCALES_SUMS each group has sums of its
/// own, and those are scaled. Otherwise the weights are, as wgmma must never wait for a sum.
template <class Loader>
class LinearMainloop {
 public:
  NEREID_DEVICE LinearMainloop(Sums& sums, Loader& loader, u32 zero_offset)
      : sums_(sums), loader_(loader), zero_offset_(zero_offset) {}

  NEREID_DEVICE void run(const BlockWork& block, const WarpWork& warp, const Stages& stages) {
    const int first = block.first_chunk + warp.slice;
    // If the loop could be skipped, ptxas would find a copy of the sums, and serialise wgmma.
    if (first >= block.end_chunk) return;
    int chunk = first;
    NEREID_NO_UNROLL
    do {
      const u32 stage = loader_.acquire();
      add_chunk(stages.weights[stage][warp.strip][warp.slice],
                hw::shared_address(stages.inputs[stage][warp.slice]), chunk == first);
      chunk += slices;
    } while (chunk < block.end_chunk);
    if constexpr (outlasts_chunk) Products::finish(sums_);
  }

 private:
  using Products = hw::If<USE_WGMMA, WarpgroupProducts<DTYPE>, WarpProducts<DTYPE>>;
  static constexpr int group_steps = GROUP_SIZE / step_depth;
  static constexpr int strip_pitch = slices * chunk_bytes;
  /// A chunk's last products still read its stage while the next one begins.
  static constexpr bool outlasts_chunk = Products::is_asynchronous;
  static_assert(USE_WGMMA == 0 || SCALES_SUMS == 0);

  NEREID_DEVICE void add_chunk(const u8* weights, u32 inputs, bool is_first) {
    Codes codes[warp_strips];
    NEREID_UNROLL
    for (int strip = 0; strip < warp_strips; ++strip)
      codes[strip].load(weights + strip * strip_pitch);
    NEREID_UNROLL
    for (int step = 0; step < chunk_depth / step_depth; step += batch_steps) {
      Operands& operands = operands_[step / batch_steps % 2];
      NEREID_UNROLL
      for (int strip = 0; strip < warp_strips; ++strip) {
        Group& group = groups_[strip];
        NEREID_UNROLL
        for (int i = step; i < step + batch_steps; ++i) {
          if (i % group_steps == 0)
            group.load(weights + strip * strip_pitch, i / group_steps, zero_offset_);
          group.dequantise<!SCALES_SUMS>(&operands[strip][4 * (i - step)], codes[strip], i);
        }
      }
      Products::start(SCALES_SUMS ? group_sums_ : sums_, operands, inputs, step,
                      !SCALES_SUMS || step % group_steps != 0);
      if (SCALES_SUMS && (step + batch_steps) % group_steps == 0) {
        add_group_sums();
      } else {
        Products::finish_all_but_last();
      }
      if (outlasts_chunk && step == 0 && !is_first) loader_.release();
    }
    if constexpr (!outlasts_chunk) loader_.release();
  }

  NEREID_DEVICE void add_group_sums() {
    NEREID_UNROLL
    for (int strip = 0; strip < warp_strips; ++strip) {
      NEREID_UNROLL
      for (int i = 0; i < BLOCK_M / 2; ++i) {
        sums_[strip][i] =
            hw::fma(group_sums_[strip][i], groups_[strip].scale(i / 2 % 2), sums_[strip][i]);
      }
    }
  }

  Sums& sums_;
  Loader& loader_;
  const u32 zero_offset_;
  Group groups_[warp_strips];
  Operands operands_[2];
  Sums group_sums_;
};

}  // namespace nereid::kernel
