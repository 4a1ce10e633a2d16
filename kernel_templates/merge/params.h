#pragma once

#include "kernel_templates/common/rows.h"

namespace nereid::kernel {

constexpr int max_merged_parts = 16;

struct MergedPart {
  Rows out;  // [batch, tokens, heads, DIM]
  Rows lse;  // [batch, tokens, heads] floats.
};

struct MergeParams {
  MergedPart result;  // Its lse may be null.
  u32 rows;
  u32 tokens;
  u32 heads;
  int count;
  MergedPart parts[max_merged_parts];
};

/// A row's lanes lie within one warp.
constexpr int lanes_per_merged_row(int dim, int vector) {
  int lanes = 1;
  while (lanes < 32 && lanes * vector < dim) lanes *= 2;
  return lanes;
}

}  // namespace nereid::kernel
