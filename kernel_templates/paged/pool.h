#pragma once

#include "kernel_templates/common/rows.h"

namespace nereid::kernel {

/// What kernels report to the host. Each has a word of its own, so that none needs an atomic.
struct PagedFaults {
  u32 length;
  u32 page;
  u32 slot;
  u32 prefix;
  u32 tree;
  u32 nan;
};

struct Pool {
  Rows k;  // [pages, PAGE_SIZE, kv_heads, HEAD_DIM]
  Rows v;
  int pages;
};

}  // namespace nereid::kernel
