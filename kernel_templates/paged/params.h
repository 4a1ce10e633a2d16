#pragma once

#include "kernel_templates/attention/core/params.h"
#include "kernel_templates/paged/pool.h"

namespace nereid::kernel {

/// A batch as FlashAttention describes it, with no scheduler to work out its lengths and pages.
struct CacheBatch {
  Indices cached;  // [1, sequences]: tokens before the new ones. If null, all have `cached_by_all`.
  Indices rows;    // [1, sequences]: with no block table, each one's only page. Null for its index.
  bool cached_are_offsets;  // There is one more, and they are the differences.
  int cached_by_all;
  int new_tokens;
  int queries_each = 1;  // If there are no query offsets.
  int room;              // For the tokens of one sequence.
};

/// A row of a cache without a block table counts as one page of this size, whatever its room.
constexpr int whole_row = 1 << 30;

/// What the engine's scheduler produced.
struct PagedBatch {
  Integers block_table;
  Integers lengths;        // [sequences]
  Integers query_offsets;  // [sequences + 1], or null for one query each.
  Integers page_offsets;   // [sequences + 1], or null for a table with rows.
  int table_stride;
  int table_pages;  // In a row, or in all of a CSR table.
  int sequences;
  int queries;
  int most_decode_queries;  // A sequence with more is prefilled.
  bool places_queries;      // They are new tokens, which a length other than 0 must include.
  CacheBatch cache;         // It has its defaults unless CACHE_BATCH.

  [[nodiscard]] constexpr bool is_decoded(int own_queries) const {
    return own_queries <= most_decode_queries;
  }
  [[nodiscard]] constexpr bool is_ragged() const {
    return query_offsets || cache.queries_each != 1;
  }
  [[nodiscard]] constexpr bool may_have_prefill() const {
    return !is_decoded(is_ragged() ? queries : 1);
  }
};

/// Prefixes are shared in multiples of this many keys, which every tile width divides.
constexpr int prefix_unit = 128;
constexpr int max_sharing_sequences = 1024;
constexpr int max_prefix_jobs = 2048;
constexpr int max_prefix_tokens = 4096;

/// A range of keys that the queries of several sequences go over together. Each query leaves its
/// partial result in a slot.
struct PrefixJob {
  int leader;  // The sequence whose block table names the pages.
  int begin;
  int end;
  int first_token;
  int tokens;
  int first_slot;
};

struct PrefixToken {
  int sequence;
  int query;
};

/// What one sequence shares, and where its first query's partial results are.
struct SharedPrefix {
  int keys;
  int queries;
  int first_slot;
  int slot_stride;
  int parts;
  int leader;
};

struct PrefixPlan {
  int sharing_batch;  // The sequences of the batch that was searched, or 0 if none share.
  int job_count;
  int slot_count;
  u32 arrivals;
  u32 choices[max_sharing_sequences];
  SharedPrefix shares[max_sharing_sequences];
  PrefixJob jobs[max_prefix_jobs];
  PrefixToken tokens[max_prefix_tokens];
};

struct PrefixParams {
  PagedBatch batch;
  PrefixPlan* plan;
  int slots;  // That the workspace has room for.
  int kv_heads;
  int blocks;       // Of the attention kernel.
  int token_bytes;  // In the cache, over all heads.
};

/// The mixed kernel runs a prefill main loop in each.
enum class Pass : u8 { prefixes, prefill };

/// All are 0 between launches.
struct PagedCounters {
  u32 tickets[2];   // For each `Pass`.
  u32 numbered[2];  // The blocks that have taken a number from each end.
  u32 finished[2];  // Rows of the prefixes, and parts of prefill tiles.
  u32 blocks;
  u32 token_tickets;  // Of a step.
  u32 written_tokens;
};

struct PagedParams {
  hw::TensorMap k_map;  // [pages, PAGE_SIZE, kv_heads, HEAD_DIM], if USE_TMA.
  hw::TensorMap v_map;
  hw::TensorMap q_map;  // If the batch may need prefill, by the Hopper main loop.
  Pool pool;
  Rows q;    // [1, queries, kv_heads * GROUP, HEAD_DIM]
  Rows out;  // [1, queries, kv_heads * GROUP, VALUE_DIM]
  Rows lse;  // [1, queries, kv_heads * GROUP] floats, or null.
  PagedBatch batch;
  int kv_heads;
  /// The prior grid is a step's append. All before that has ended, so the batch can be read at
  /// once.
  bool follows_append;

  void* partials;  // [blocks, 2, most_range_rows] partial rows.
  u32* arrivals;   // [blocks], all 0 between launches.
  PagedCounters* counters;
  PagedFaults* faults;
  const PrefixPlan* prefixes;
  void*
      prefill_rows;   // For each part of a prefill tile, a partial row to describe it, and its own.
  void* prefix_rows;  // [slots, kv_heads * GROUP, slices] partial rows.
  ScoreParams score;
};

/// How many rows of one KV head a warp takes through the tensor cores together.
constexpr int decode_height(int group, bool ragged) {
  return ragged ? 16 : ceil_div(group, ceil_div(group, 16));
}

/// The rows of a query tile are shared among a power of two of a cluster's blocks, and each of
/// those takes a part from every block.
constexpr int cluster_inbox_rows(int rows) { return 2 * rows + most_cluster_blocks; }

/// How many query tiles one query has for each KV head.
constexpr int decode_query_tiles(int group, int value_dim) {
  return ceil_div(group, 16) * ceil_div(value_dim, slice_columns(value_dim));
}

/// Up to this many rows for a KV head, a sequence is bound by memory in any batch.
constexpr int always_decoded_rows = 32;

/// A tile of keys is fetched in pieces, none of which crosses a page.
constexpr int piece_tokens(int page_size, int width) {
  return hw::power_of_two_factor(page_size, width);
}

/// The workspace has this many partial rows for each block, for the parts of prefill tiles.
constexpr int prefill_rows_each = 256 + 16;

/// While a block runs the scheduler, its first warps are free to write the tokens of a step.
constexpr int spare_warps_of(int warps) { return hw::max(warps / 2, 1); }

/// A work range has up to this many rows, over all its heads.
constexpr int most_range_rows = 64;

constexpr int decode_tile_bytes(TileShape shape, int height, int width, int warps, int stages,
                                bool clustered) {
  return (clustered ? cluster_inbox_rows(height) : 1) * shape.partial_row_bytes() +
         warps * (stages * (shape.key_bytes(width) + shape.value_bytes(width)) +
                  height * shape.partial_row_bytes() + shape.parked_query_bytes(1));
}

constexpr int prefix_shared_bytes = 33 * 1024;

/// Room for the barriers and the like, which come before the tiles.
constexpr int paged_control_bytes = 2048;

}  // namespace nereid::kernel
