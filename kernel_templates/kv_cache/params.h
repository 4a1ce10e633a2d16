#pragma once

#include "kernel_templates/paged/params.h"
#include "kernel_templates/rope/params.h"

namespace nereid::kernel {

/// What a step puts into its cache, and the queries that it rotates on the way.
struct NewTokens {
  Rows k;  // [sequences, new_tokens, K_HEADS, HEAD_DIM]
  Rows v;
  Rows q;  // [sequences, queries, Q_HEADS, HEAD_DIM]. From here on, all is for rotary.
  Rows rotated_q;
  AngleTables tables;
  int query_step;  // From one query's position to the next's: 0 or 1.
  u32 jobs_each;   // A job is a sequence's new token and its query, where it has them.
};

struct CacheAppendParams {
  Pool pool;
  PagedBatch batch;
  NewTokens tokens;
};

/// Both are 0 between launches.
struct AppendCounters {
  u32 tickets;
  u32 finished;
};

struct CacheStepParams : PagedParams {
  NewTokens tokens;
  AppendCounters* jobs;
};

}  // namespace nereid::kernel
