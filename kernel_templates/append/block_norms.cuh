// The norms of one token's heads, which a block works out in shared memory.
//
// Constants: those of norm.cuh, and DTYPE, Q_HEADS, K_HEADS, Q_NORM, K_NORM and APPEND_WARPS.
#pragma once

#include "kernel_templates/append/norm.cuh"

namespace nereid::kernel {

class BlockNorms {
  static constexpr u32 q_heads = Q_NORM ? Q_HEADS : 0;
  static constexpr u32 heads = q_heads + (K_NORM ? K_HEADS : 0);
  static constexpr u32 threads = warp_size * APPEND_WARPS;

 public:
  /// Those warps must sync after it. The copies ask for the same heads, so memory gives them once.
  template <class Params>
  NEREID_DEVICE void fill(const Params& params, u32 batch, u32 token) {
    const auto& tokens = params.tokens;
    for (u32 column = threadIdx.x; column < HEAD_DIM; column += threads) {
      if (Q_NORM) weight(0, column) = weight_at<DTYPE>(tokens.q_norm, column);
      if (K_NORM) weight(1, column) = weight_at<DTYPE>(tokens.k_norm, column);
    }
    NEREID_NO_UNROLL
    for (u32 first = warp_index() * warp_size / 4; first < heads; first += threads / 4) {
      const u32 own = first + lane_index() / 4;
      const u32 head = hw::min(own, heads - 1);
      const bool is_key = i64{head} >= q_heads;
      const Rows& rows = is_key ? tokens.k : params.q;
      const float inverse =
          inverse_rms(rows.row<DTYPE>(batch, token, head - (is_key ? q_heads : 0)),
                      rows.element_stride, tokens.norm_eps);
      if (own < heads && lane_index() % 4 == 0) inverses_[head] = inverse;
    }
  }

  /// To the elements of a head from `column` on.
  template <bool IsKey, class Part>
  NEREID_DEVICE void apply(Part& part, u32 head, u32 column) const {
    if constexpr (IsKey ? K_NORM : Q_NORM)
      normalise(part, inverses_[head + (IsKey ? q_heads : 0)], weights_[IsKey][column / VECTOR]);
  }

 private:
  NEREID_DEVICE float& weight(u32 norm, u32 column) {
    return weights_[norm][column / VECTOR].at[column % VECTOR];
  }

  hw::Vector<float, VECTOR> weights_[2][HEAD_DIM / VECTOR];
  float inverses_[hw::max(heads, 1U)];
};

}  // namespace nereid::kernel
