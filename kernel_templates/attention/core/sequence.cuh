#pragma once

#include "kernel_templates/common/rows.h"
#include "kernel_templates/hw/thread.cuh"

namespace nereid::kernel {

struct Sequence {
  int index;
  int start;  // Of its queries, where a batch is packed.
  int queries;
  int keys;  // -1 if the caller's length or offsets are out of range.

  [[nodiscard]] NEREID_DEVICE int position_of(int query) const { return keys - (queries - query); }
};

NEREID_DEVICE int cut_to(int offset, int total) { return hw::min(hw::max(offset, 0), total); }

/// Where a packed sequence's queries start, and how many it has, once its offsets are cut to q.
/// A cut would shift their positions, so `keys` is then -1, and otherwise 0.
NEREID_DEVICE Sequence packed_queries(const Integers& offsets, int index, int total) {
  const int begin = offsets[index];
  const int end = offsets[index + 1];
  const int start = cut_to(begin, total);
  const bool is_cut = hw::max<u32>(begin, end) > static_cast<u32>(total);
  return {index, start, hw::max(cut_to(end, total) - start, 0), is_cut ? -1 : 0};
}

}  // namespace nereid::kernel
