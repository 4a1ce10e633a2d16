// Rotary embedding, in place. A block turns BLOCK_WIDTH pairs in BLOCK_HEIGHT heads of one token,
// counting the heads of K after those of Q.
//
// Constants: DTYPE, HEAD_DIM, Q_HEADS, K_HEADS, VECTOR (elements per access), BLOCK_HEIGHT,
// BLOCK_WIDTH, NUM_WARPS.
#include "kernel_templates/hw/math.cuh"
#include "kernel_templates/rope/params.h"

namespace nereid::kernel {

constexpr u32 pairs = HEAD_DIM / 2;
constexpr u32 heads = Q_HEADS + K_HEADS;
constexpr u32 threads = 32 * NUM_WARPS;
constexpr u32 blocks_across = ceil_div<u32>(pairs, BLOCK_WIDTH);
constexpr u32 blocks_per_token = blocks_across * ceil_div<u32>(heads, BLOCK_HEIGHT);

// A thread keeps to one column of vectors, so that its angles serve all its heads.
constexpr u32 threads_across = hw::min<u32>(BLOCK_WIDTH / VECTOR, threads);
constexpr u32 threads_down = threads / threads_across;
constexpr u32 heads_in_flight = hw::min<u32>(ceil_div<u32>(BLOCK_HEIGHT, threads_down), 8);

using Params = RopeParams<pairs>;
using Elements = hw::Vector<DTYPE, VECTOR>;

/// The product wraps at whole turns, so the angle is exact at any position.
NEREID_DEVICE float angle(i64 position, u64 turns_per_position) {
  constexpr float radians_per_unit = 6.283185307179586F / 0x1p32F;
  const auto units = static_cast<i32>(static_cast<u64>(position) * turns_per_position >> 32);
  return static_cast<float>(units) * radians_per_unit;
}

/// Turns VECTOR pairs from `pair` on, in every `threads_down`th head from `head` to `end`.
NEREID_DEVICE void turn(const Params& params, u32 batch, u32 token, u32 pair, u32 head, u32 end) {
  const auto half = [&](u32 step, u32 which) {
    const u32 index = head + step * threads_down;
    DTYPE* row = index < Q_HEADS ? params.q.row<DTYPE>(batch, token, index)
                                 : params.k.row<DTYPE>(batch, token, index - Q_HEADS);
    return reinterpret_cast<Elements*>(row + pair + which * pairs);
  };
  const i64 position = params.positions.at(batch, token);
  Elements xs[heads_in_flight] = {};
  Elements ys[heads_in_flight] = {};
  NEREID_UNROLL
  for (u32 step = 0; step < heads_in_flight; ++step) {
    if (head + step * threads_down >= end) break;
    xs[step] = *half(step, 0);
    ys[step] = *half(step, 1);
  }
  NEREID_UNROLL
  for (u32 i = 0; i < VECTOR; ++i) {
    const float radians = angle(position, params.turns_per_position[pair + i]);
    const float cos = hw::cos(radians);
    const float sin = hw::sin(radians);
    NEREID_UNROLL
    for (u32 step = 0; step < heads_in_flight; ++step) {
      const float x = hw::widen(xs[step].at[i]);
      const float y = hw::widen(ys[step].at[i]);
      xs[step].at[i] = hw::narrow<DTYPE>(hw::fma(x, cos, -y * sin));
      ys[step].at[i] = hw::narrow<DTYPE>(hw::fma(y, cos, x * sin));
    }
  }
  NEREID_UNROLL
  for (u32 step = 0; step < heads_in_flight; ++step) {
    if (head + step * threads_down >= end) break;
    *half(step, 0) = xs[step];
    *half(step, 1) = ys[step];
  }
}

NEREID_KERNEL(nereid_rope, threads, 1, Params) {
  hw::release_next_grid();
  const u32 flat_token = blockIdx.x / blocks_per_token;
  const u32 batch = flat_token / params.tokens;
  const u32 token = flat_token % params.tokens;
  const u32 top = blockIdx.x % blocks_per_token / blocks_across * BLOCK_HEIGHT;
  const u32 left = blockIdx.x % blocks_across * BLOCK_WIDTH;
  const u32 bottom = hw::min<u32>(top + BLOCK_HEIGHT, heads);
  hw::wait_for_prior_grid();

  for (u32 across = 0; across < BLOCK_WIDTH; across += threads_across * VECTOR) {
    for (u32 down = 0; down < BLOCK_HEIGHT; down += threads_down * heads_in_flight) {
      const u32 pair = left + across + threadIdx.x % threads_across * VECTOR;
      const u32 head = top + down + threadIdx.x / threads_across;
      if (pair < pairs) turn(params, batch, token, pair, head, bottom);
    }
  }
}

}  // namespace nereid::kernel
