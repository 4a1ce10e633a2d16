// Puts the keys and values of a new token into their slot of the pool. On the way it may apply a
// norm and rotary to k and q, and quantise.
//
// Constants: those of the headers here and of rope/block_angles.cuh, and READS_BATCH (slots,
// positions or scales may follow from a token's sequence).
#pragma once

#include "kernel_templates/append/block_norms.cuh"
#include "kernel_templates/append/head_copy.cuh"
#include "kernel_templates/append/placement.cuh"
#include "kernel_templates/common/barriers.cuh"
#include "kernel_templates/rope/block_angles.cuh"

namespace nereid::kernel {

using TokenParams = AppendParams<TABLES ? 1 : pairs>;
using Angles = BlockAngles<RotatedPiece, pairs, pairs, append_threads>;
constexpr bool has_norms = Q_NORM || K_NORM;

/// It must come first in the block's shared memory.
struct TokenShared {
  Angles::Shared angles;
  BlockNorms norms;
};

NEREID_DEVICE void sync_append_warps() { sync_on(Barrier::append, 0, append_threads); }

template <bool IsKey>
struct NormAndRotary {
  template <class Part>
  static NEREID_DEVICE void normalise(Part& part, u32 head, u32 column) {
    hw::shared_memory<TokenShared>().norms.apply<IsKey>(part, head, column);
  }
  template <class Piece>
  static NEREID_DEVICE void rotate(Piece& piece, u32 index) {
    const auto& angles = hw::shared_memory<TokenShared>().angles;
    piece.rotate(angles.cos[index], angles.sin[index]);
  }
};

/// In a `CacheBatch` queries and keys differ in number and in position, so each is a token of its
/// own.
struct Token {
  u32 batch;
  u32 index;
  bool has_query = true;
  bool has_key = true;

  NEREID_DEVICE Token(const TokenParams& params, u32 number)
      : batch(number / params.tokens_each), index(number % params.tokens_each) {
    if constexpr (CACHE_BATCH) {
      const u32 keys = params.batch.cache.new_tokens;
      has_key = index < keys;
      has_query = !has_key;
      if (has_query) index -= keys;
    }
  }
};

struct Place {
  i64 slot;
  u32 scales_row;
  int position = 0;
};

/// A token of no sequence keeps what it was `given`.
NEREID_DEVICE Place place_in_batch(const TokenParams& params, const Token& token, Place given) {
  const auto index = static_cast<int>(token.index);
  const int owner = CACHE_BATCH ? static_cast<int>(token.batch) : owner_of(params.batch, index);
  if (owner < 0) return given;
  const PagedSequence own = read_sequence(params.batch, owner);
  const int nth = CACHE_BATCH ? index : index - own.sequence.start;
  const bool looks_up = token.has_key && params.tokens.slots.data == nullptr;
  return {looks_up ? slot_in_table(params.batch, params.pool, own, nth) : given.slot,
          static_cast<u32>(owner),
          implied_position(params.batch, params.tokens.tree, own.sequence,
                           token.has_key ? nth : nth * params.tokens.query_step)};
}

/// `angles` has taken its pairs. `before_loads` comes once the addresses are known.
template <class Before>
NEREID_DEVICE void write_token(const TokenParams& params, const Token& token, Angles& angles,
                               Before before_loads) {
  const auto& tokens = params.tokens;
  const bool implies_position = READS_BATCH && tokens.implies_positions;
  if constexpr (has_rotary) angles.locate(tokens.angles, token.batch, token.index);
  before_loads();
  if constexpr (has_rotary) {
    if (!implies_position) angles.load_positions(tokens.angles);
  }
  const bool has_slot = !READS_BATCH || tokens.slots.data != nullptr;
  Place place = {has_slot ? tokens.slots.at(token.batch, token.index) : -1, token.batch};

  NEREID_NO_UNROLL
  for (u32 pass = 0; pass < token_passes; ++pass) {
    // No head's load depends on the slot or the angles, so all wait for memory together. A pass
    // past the last moves nothing.
    const QueryCopy queries(token.has_query ? pass : token_passes, params.q, token.batch,
                            token.index);
    KeyValueCopy keys(token.has_key ? pass : token_passes, tokens.k, tokens.v, token.batch,
                      token.index);
    if (READS_BATCH && params.reads_batch && pass == 0)
      place = place_in_batch(params, token, place);
    keys.load_scales(tokens.k_scales, tokens.v_scales, place.scales_row);
    if (pass == 0) {
      if constexpr (has_norms)
        hw::shared_memory<TokenShared>().norms.fill(params, token.batch, token.index);
      if constexpr (has_rotary) {
        if (implies_position) angles.set_position(place.position);
        angles.share(tokens.angles, token.batch, implies_position ? place.position : token.index);
      }
      if constexpr (has_rotary || has_norms) sync_append_warps();
    }
    queries.store<NormAndRotary<false>>(OUT_OF_PLACE ? params.q_out : params.q, token.batch,
                                        token.index);

    const i64 page = place.slot / PAGE_SIZE;
    if (page >= params.pool.pages) params.faults->slot = 1;
    if (place.slot < 0 || page >= params.pool.pages) continue;
    if (keys.store<NormAndRotary<true>>(params.pool, page, place.slot % PAGE_SIZE))
      params.faults->nan = 1;
  }
}

}  // namespace nereid::kernel
