// Reads a batch's lengths and offsets, which the host could not check.
//
// Constants: PAGE_SIZE, RAGGED (a sequence may have any number of queries) and CACHE_BATCH (a
// `CacheBatch` describes it).
#pragma once

#include "kernel_templates/attention/core/sequence.cuh"
#include "kernel_templates/paged/params.h"

namespace nereid::kernel {

struct PagedSequence {
  Sequence sequence;
  int table_start;  // Of its page ids.
  i64 capacity;     // In keys.
};

/// Such a cache has no table, so a sequence's `table_start` is its page.
constexpr bool has_whole_rows = CACHE_BATCH && PAGE_SIZE == whole_row;

NEREID_DEVICE PagedSequence read_from_cache(const PagedBatch& batch, Sequence sequence) {
  const CacheBatch& cache = batch.cache;
  const int index = sequence.index;
  if (RAGGED && !batch.query_offsets)
    sequence = {index, index * cache.queries_each, cache.queries_each, 0};
  // Unsigned, what is negative is too large.
  u64 cached = cache.cached.data != nullptr ? cache.cached.at(0, index) : cache.cached_by_all;
  if (cache.cached_are_offsets) cached = cache.cached.at(0, index + 1) - cached;
  const bool fits = cached <= static_cast<u32>(cache.room - cache.new_tokens);
  sequence.keys = fits && sequence.keys == 0 ? static_cast<int>(cached) + cache.new_tokens : -1;
  if (!has_whole_rows) return {sequence, index * batch.table_stride, cache.room};
  const u64 row = cache.rows.data != nullptr ? cache.rows.at(0, index) : index;
  return {sequence, row < u64{1} << 31 ? static_cast<int>(row) : -1, cache.room};
}

NEREID_DEVICE PagedSequence read_sequence(const PagedBatch& batch, int index) {
  // Asked for first, it arrives with the offsets and not after them.
  const Integers::Entry entry = CACHE_BATCH ? Integers::Entry{} : batch.lengths.entry(index);
  Sequence sequence = {index, index, 1, 0};
  if (RAGGED && batch.query_offsets)
    sequence = packed_queries(batch.query_offsets, index, batch.queries);
  if constexpr (CACHE_BATCH) return read_from_cache(batch, sequence);
  const int length = entry.value();
  int start = index * batch.table_stride;
  int pages = batch.table_pages;
  if (batch.page_offsets) {
    start = batch.page_offsets[index];
    const int end = batch.page_offsets[index + 1];
    pages = start >= 0 && start <= end && end <= batch.table_pages ? end - start : -1;
  }
  constexpr int longest = 0x7fffffff - 1024;  // Leaves room to round up to a tile.
  const int least = RAGGED && batch.places_queries && length != 0 ? sequence.queries : 0;
  const bool valid = length >= least && length <= longest && length <= i64{pages} * PAGE_SIZE;
  sequence.keys = valid && sequence.keys == 0 ? length : -1;  // See `packed_queries`.
  return {sequence, pages >= 0 ? start : 0, i64{pages} * PAGE_SIZE};
}

/// The table's entry for the page that holds a key.
NEREID_DEVICE Integers::Entry page_entry(const PagedBatch& batch, int table_start, u32 key) {
  if constexpr (has_whole_rows) return {table_start, 0};
  return batch.block_table.entry(table_start + static_cast<int>(key / PAGE_SIZE));
}

NEREID_DEVICE int page_of(const PagedBatch& batch, int table_start, u32 key) {
  return page_entry(batch, table_start, key).value();
}

/// Compares a sequence's first keys' pages with another's: every `step`th, from page `first`.
NEREID_DEVICE bool differs_from_leader(const PagedBatch& batch, int table_start, int leader,
                                       int keys, int first, int step) {
  const PagedSequence other = read_sequence(batch, leader);
  if (other.capacity < keys) return true;
  const int last = (keys - 1) / PAGE_SIZE;
  constexpr int in_flight = 8;
  bool differs = false;
  NEREID_NO_UNROLL
  for (int page = first; page <= last; page += in_flight * step) {
    NEREID_UNROLL
    for (int i = 0; i < in_flight; ++i) {
      const int at = hw::min(page + i * step, last);
      differs |= batch.block_table[table_start + at] != batch.block_table[other.table_start + at];
    }
  }
  return differs;
}

}  // namespace nereid::kernel
