#pragma once

#include "kernel_templates/common/rows.h"

namespace nereid::kernel {

constexpr int page_copy_threads = 256;

struct PageCopy {
  i32 from;
  i32 to;
};

struct CopyPagesParams {
  void* k;  // [layers, pages, KEY_WORDS], dense.
  void* v;  // [layers, pages, VALUE_WORDS]
  const PageCopy* copies;
  u32 layers;
  u32 pages;
};

}  // namespace nereid::kernel
