#pragma once

#include "kernel_templates/paged/params.h"
#include "kernel_templates/rope/params.h"

namespace nereid::kernel {

/// [HEAD_DIM], in DTYPE or f32.
struct NormWeights {
  const void* data;
  i64 stride;
  bool is_f32;
};

/// The tokens that a call puts into the cache, and what happens to them on the way. A packed batch
/// is one row of tokens. It ends with the angles, so a kernel's parameters must end with it.
template <int Pairs>
struct NewTokens {
  Rows k;  // [batch, tokens, K_HEADS, HEAD_DIM]
  Rows v;
  Indices slots;     // [batch, tokens], or null if the block table places them.
  PerHead k_scales;  // A row for each sequence, or else for each of `batch`.
  PerHead v_scales;
  NormWeights q_norm;
  NormWeights k_norm;
  float norm_eps;
  bool implies_positions;  // They follow from the lengths.
  int query_step;          // Over a `CacheBatch`, from one query's position to the next's: 0 or 1.
  const u64* tree;         // [tokens], or null.
  AngleParams<Pairs> angles;
};

template <int Pairs>
struct AppendParams {
  Pool pool;
  PagedFaults* faults;
  u32 tokens_each;  // For each of `batch`.
  bool reads_batch;
  Rows q;  // [batch, tokens, Q_HEADS, HEAD_DIM]
  Rows q_out;
  PagedBatch batch;  // If READS_BATCH.
  NewTokens<Pairs> tokens;
};

/// The angles, and then each weight of the two norms and a factor for each head.
constexpr int token_shared_bytes(int rotary_dim, bool has_norms, int head_dim, int heads) {
  return shared_bytes_per_pair * rotary_dim / 2 +
         (has_norms ? 4 * (2 * hw::round_up(head_dim, 8) + hw::round_up(heads, 8)) + 32 : 0);
}

}  // namespace nereid::kernel
