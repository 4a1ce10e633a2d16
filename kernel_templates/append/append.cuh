// Puts the keys and values of new tokens into their slots of the pool, one token to a block. On the
// way it may apply rotary to k and, with the same angles, to q, and quantise.
//
// Constants: those of head_mover.cuh and rope/block_angles.cuh, and PAGE_SIZE.
#include "kernel_templates/append/head_mover.cuh"
#include "kernel_templates/common/grid.cuh"
#include "kernel_templates/rope/block_angles.cuh"

namespace nereid::kernel {

using Params = AppendParams<TABLES ? 1 : pairs>;
using Angles = BlockAngles<RotatedPiece, pairs, pairs, mover_threads>;

NEREID_KERNEL(nereid_append, mover_threads, 1, Params) {
  const u32 batch = blockIdx.x / params.tokens;
  const u32 token = blockIdx.x % params.tokens;
  [[maybe_unused]] Angles angles;
  if constexpr (has_rotary) angles.locate(params.angles, batch, token, 0);
  follow_prior_grid();
  if constexpr (has_rotary) angles.load_positions(params.angles);
  const i64 slot = params.slots.at(batch, token);
  const auto rotate = [](auto& piece, u32 index) {
    const auto& shared = hw::shared_memory<Angles::Shared>();
    piece.rotate(shared.cos[index], shared.sin[index]);
  };

  NEREID_NO_UNROLL
  for (u32 pass = 0; pass < token_passes; ++pass) {
    // No load depends on the slot or the angles, so all wait for memory together.
    const QueryMover queries(pass, params.q, batch, token);
    const KeyValueMover keys(pass, {params.k, params.k_scales}, {params.v, params.v_scales}, batch,
                             token);
    if constexpr (has_rotary) {
      if (pass == 0) angles.share(params.angles, batch, token);
    }
    queries.store(OUT_OF_PLACE ? params.q_out : params.q, batch, token, rotate);

    const i64 page = slot / PAGE_SIZE;
    if (page >= params.pool.pages) params.faults->slot = 1;
    if (slot < 0 || page >= params.pool.pages) continue;
    keys.store(params.pool, page, slot % PAGE_SIZE, rotate);
  }
}

}  // namespace nereid::kernel
