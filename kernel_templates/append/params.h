#pragma once

#include "kernel_templates/paged/pool.h"

namespace nereid::kernel {

struct AppendParams {
  Rows k;  // [batch, tokens, kv_heads, HEAD_DIM]
  Rows v;
  Pool pool;
  Indices slots;  // [batch, tokens]
  u32 tokens;
  PagedFaults* faults;
};

}  // namespace nereid::kernel
