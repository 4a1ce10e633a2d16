// Puts the keys and values of new tokens into their slots of the pool, one token to a block. On the
// way it may turn k, turn q with the same angles, and quantise.
//
// Constants: DTYPE (of the tokens), KV_DTYPE, HEAD_DIM, VALUE_DIM, K_HEADS, PAGE_SIZE, VECTOR
// (elements per access), NUM_WARPS, and as in rope ROTARY_DIM (0 for no rotary), Q_HEADS,
// INTERLEAVED, POSITION_AXES, TABLES, TABLE_DTYPE and OUT_OF_PLACE.
#include "kernel_templates/append/head_mover.cuh"

namespace nereid::kernel {

using Params = AppendParams<TABLES ? 1 : pairs>;

using TurnedQueries = HeadMover<DTYPE, Q_HEADS, 0, ROTARY_DIM, turns>;
using PlainQueries = HeadMover<DTYPE, OUT_OF_PLACE ? Q_HEADS : 0, ROTARY_DIM, HEAD_DIM, false>;
using TurnedKeys = HeadMover<KV_DTYPE, K_HEADS, 0, ROTARY_DIM, turns>;
using PlainKeys = HeadMover<KV_DTYPE, K_HEADS, ROTARY_DIM, HEAD_DIM, false>;
using Values = HeadMover<KV_DTYPE, K_HEADS, 0, VALUE_DIM, false>;

constexpr u32 rounds =
    hw::max(hw::max(TurnedQueries::rounds, PlainQueries::rounds),
            hw::max(hw::max(TurnedKeys::rounds, PlainKeys::rounds), Values::rounds));

NEREID_KERNEL(nereid_append, threads, 1, Params) {
  hw::release_next_grid();
  const u32 batch = blockIdx.x / params.tokens;
  const u32 token = blockIdx.x % params.tokens;
  Angles angles(params.angles, batch, token, 0);
  if constexpr (turns) angles.locate();
  hw::wait_for_prior_grid();
  if constexpr (turns) angles.load_positions();
  const i64 slot = params.slots.at(batch, token);

  NEREID_NO_UNROLL
  for (u32 round = 0; round < rounds; ++round) {
    // No load depends on the slot or the angles, so all wait for memory together.
    const TurnedQueries turned_queries(round, params.q, {}, batch, token);
    const PlainQueries plain_queries(round, params.q, {}, batch, token);
    const TurnedKeys turned_keys(round, params.k, params.k_scales, batch, token);
    const PlainKeys plain_keys(round, params.k, params.k_scales, batch, token);
    const Values values(round, params.v, params.v_scales, batch, token);
    if constexpr (turns) {
      if (round == 0) angles.share();
    }
    turned_queries.store(OUT_OF_PLACE ? params.q_out : params.q, batch, token);
    plain_queries.store(params.q_out, batch, token);

    const i64 page = slot / PAGE_SIZE;
    if (page >= params.pool.pages) params.faults->slot = 1;
    if (slot < 0 || page >= params.pool.pages) continue;
    turned_keys.store(params.pool.k, page, slot % PAGE_SIZE);
    plain_keys.store(params.pool.k, page, slot % PAGE_SIZE);
    values.store(params.pool.v, page, slot % PAGE_SIZE);
  }
}

}  // namespace nereid::kernel
