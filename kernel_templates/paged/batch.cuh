// Reads a batch's lengths and offsets, which the host could not check.
//
// Constants: PAGE_SIZE and RAGGED (there may be query offsets).
#pragma once

#include "kernel_templates/attention/sequence.cuh"
#include "kernel_templates/paged/params.h"

namespace nereid::kernel {

struct PagedSequence {
  Sequence sequence;
  int table_start;  // Of its page ids.
  i64 capacity;     // In keys.
};

NEREID_DEVICE PagedSequence read_sequence(const PagedBatch& batch, int index) {
  Sequence sequence = {index, index, 1, 0};
  if (RAGGED && batch.query_offsets != nullptr)
    sequence = packed_queries(batch.query_offsets, index, batch.queries);
  const int length = batch.lengths[index];
  int start = index * batch.table_stride;
  int pages = batch.table_pages;
  if (batch.page_offsets != nullptr) {
    start = batch.page_offsets[index];
    const int end = batch.page_offsets[index + 1];
    pages = start >= 0 && start <= end && end <= batch.table_pages ? end - start : -1;
  }
  constexpr int longest = 0x7fffffff - 1024;  // Leaves room to round up to a tile.
  const bool sound = length >= 0 && length <= longest && length <= i64{pages} * PAGE_SIZE;
  sequence.keys = sound ? length : -1;
  return {sequence, pages >= 0 ? start : 0, i64{pages} * PAGE_SIZE};
}

/// The id of the page that holds a key.
NEREID_DEVICE int page_of(const PagedBatch& batch, int table_start, u32 key) {
  return batch.block_table[table_start + static_cast<int>(key / PAGE_SIZE)];
}

}  // namespace nereid::kernel
