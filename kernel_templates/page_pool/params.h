#pragma once

#include "kernel_templates/common/rows.h"

namespace nereid::kernel {

constexpr int page_pool_threads = 256;

/// How the kernel that reads an upload tells the host that its pinned memory is free again.
struct Receipt {
  u64* arrived;
  u64 position;

  constexpr void give() const { *arrived = position; }
};

/// The keys and values of every layer.
struct PoolLayers {
  void* k;  // [layers, pages, kv_heads, page_size, head_dim], dense.
  void* v;  // [layers, pages, kv_heads, page_size, value_dim]
  u32 layers;
  u32 pages;
};

/// Of a page or of a slot.
struct Copy {
  i32 from;
  i32 to;
};

struct CopyPagesParams {
  PoolLayers pool;
  const Copy* copies;
};

struct MoveTokensParams {
  PoolLayers pool;
  const Copy* moves;
  const i32* offsets;  // [branches + 1]: where each branch's moves start.
  Receipt receipt;
};

/// What the host tells of one sequence of a step. The indices count its pages.
struct StepSequence {
  i32 length;  // With the new tokens.
  i32 tokens;
  i32 first_token;    // In `positions` and `slots`.
  i32 table_start;    // In `block_table`.
  i32 list;           // Its row of `page_lists`.
  i32 first_stale;    // The block table is already right before this index.
  i32 first_held;     // The pages before it have left the window.
  i32 first_new;      // From here on the ids are not in its list yet, but in `new_pages`.
  i32 new_ids_start;  // In `new_pages`.
};

struct StepTensors {
  i32* positions;
  i32* slots;
  i32* lengths;
  i32* query_offsets;
  i32* page_offsets;
  i32* block_table;
};

struct WriteStepParams {
  StepTensors step;
  const StepSequence* sequences;
  const i32* new_pages;
  i32* page_lists;  // [max_batch, max_pages]
  i32 max_batch;
  i32 max_pages;
  i32 tokens;
  i32 pages;
  i32 earlier_tokens;  // Of the last step. The slots past them are padding already.
  Receipt receipt;
};

}  // namespace nereid::kernel
