#pragma once

#include "kernel_templates/hw/thread.cuh"

namespace nereid::kernel {

struct Sequence {
  int index;
  int start;  // Of its queries, where a batch is packed.
  int queries;
  int keys;  // -1 if the caller's length or offsets are out of range.

  [[nodiscard]] NEREID_DEVICE int position_of(int query) const { return keys - (queries - query); }
};

/// Where a packed sequence's queries start, and how many it has, once its offsets are cut to q.
NEREID_DEVICE Sequence packed_queries(const int* offsets, int index, int total) {
  const auto cut = [&](int offset) { return hw::min(hw::max(offset, 0), total); };
  const int start = cut(offsets[index]);
  return {index, start, hw::max(cut(offsets[index + 1]) - start, 0), 0};
}

}  // namespace nereid::kernel
