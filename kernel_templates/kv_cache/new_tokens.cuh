// Has a block put one new token behind its sequence's keys, and rotate a copy of one query.
//
// Constants: DTYPE, KV_DTYPE, TABLE_DTYPE, HEAD_DIM, VALUE_DIM, Q_HEADS, K_HEADS, ROTARY_DIM,
// INTERLEAVED, OUT_OF_PLACE, VECTOR, NUM_WARPS, PAGE_SIZE, RAGGED and CACHE_BATCH.
#pragma once

#include "kernel_templates/append/head_mover.cuh"
#include "kernel_templates/kv_cache/params.h"
#include "kernel_templates/paged/batch.cuh"
#include "kernel_templates/rope/angle.cuh"

namespace nereid::kernel {

/// Each thread reads the angles of its own pieces, so it needs no shared memory and no barrier.
struct TableRow {
  const AngleTables& tables;
  u64 position;

  template <class Piece>
  NEREID_DEVICE void operator()(Piece& piece, u32 index) const {
    typename Piece::Factors cos;
    typename Piece::Factors sin;
    NEREID_UNROLL
    for (u32 i = 0; i < Piece::pairs; ++i) {
      const Rotation rotation =
          rotation_from_tables<TABLE_DTYPE>(tables, 0, position, index * Piece::pairs + i);
      cos.at[i] = rotation.cos;
      sin.at[i] = rotation.sin;
    }
    piece.rotate(cos, sin);
  }
};

NEREID_DEVICE void write_new_token(const Pool& pool, const PagedBatch& batch,
                                   const NewTokens& tokens, u32 job) {
  const auto index = static_cast<int>(job / tokens.jobs_each);
  const auto token = static_cast<int>(job % tokens.jobs_each);
  const bool has_query = has_rotary && token < batch.cache.queries_each;
  const bool has_key = token < batch.cache.new_tokens;
  const auto [sequence, table_start, capacity] = read_sequence(batch, index);

  NEREID_NO_UNROLL
  for (u32 pass = 0; pass < token_passes; ++pass) {
    // A pass past the last moves nothing.
    const QueryMover query(has_query ? pass : token_passes, tokens.q, index, token);
    const KeyValueMover key(has_key ? pass : token_passes, {tokens.k, {}}, {tokens.v, {}}, index,
                            token);
    const u32 first = sequence.keys - batch.cache.new_tokens;
    const u32 position = first + token;
    const int page = has_key && sequence.keys >= 0 ? page_of(batch, table_start, position) : -1;
    query.store(tokens.rotated_q, index, token,
                TableRow{tokens.tables, first + token * tokens.query_step});
    if (page >= 0 && page < pool.pages)
      key.store(pool, page, position % PAGE_SIZE, TableRow{tokens.tables, position});
  }
}

}  // namespace nereid::kernel
