// Where the new tokens of a batch belong: their sequences, slots and positions.
//
// Constants: those of paged/batch.cuh.
#pragma once

#include "kernel_templates/append/params.h"
#include "kernel_templates/common/warp.cuh"
#include "kernel_templates/paged/batch.cuh"

namespace nereid::kernel {

/// Where to start looking for a token's sequence. Offsets rise, except for padding with 0 or -1.
NEREID_DEVICE int guess_owner(const PagedBatch& batch, int token) {
  if (batch.sequences <= warp_size) return 0;
  const int step = ceil_div(batch.sequences, warp_size);
  const int offset = batch.query_offsets[hw::min((lane_index() + 1) * step, batch.sequences)];
  return hw::min(lowest_bit(hw::ballot(offset > token || offset <= 0)) * step, batch.sequences - 1);
}

/// The sequence that has a token of a packed batch, or -1 for padding. A whole warp calls it.
NEREID_DEVICE int owner_of(const PagedBatch& batch, int token) {
  if (!RAGGED || !batch.query_offsets) return token;
  const u32 count = batch.sequences;
  const u32 guess = guess_owner(batch, token);
  NEREID_NO_UNROLL
  for (u32 seen = 0; seen < count; seen += warp_size) {
    const u32 ahead = guess + hw::min(seen + lane_index(), count - 1);
    const auto index = static_cast<int>(ahead < count ? ahead : ahead - count);
    const Sequence own = packed_queries(batch.query_offsets, index, batch.queries);
    const u32 owners = hw::ballot(token >= own.start && token - own.start < own.queries);
    if (owners != 0) return from_lane(index, lowest_bit(owners));
  }
  return -1;
}

/// The key that a sequence's new token becomes. It is negative if the length is 0 or out of range.
NEREID_DEVICE int key_of_token(const PagedBatch& batch, const Sequence& sequence, int token) {
  return sequence.keys - (CACHE_BATCH ? batch.cache.new_tokens : sequence.queries) + token;
}

/// Where the block table puts a sequence's new token, or -1 for nowhere. Attention reports a length
/// or page id that is out of range.
NEREID_DEVICE i64 slot_in_table(const PagedBatch& batch, const Pool& pool, const PagedSequence& own,
                                int token) {
  const int key = key_of_token(batch, own.sequence, token);
  const int page = key >= 0 ? page_of(batch, own.table_start, key) : -1;
  return page >= 0 && page < pool.pages ? i64{page} * PAGE_SIZE + key % PAGE_SIZE : -1;
}

/// The position that the lengths give a sequence's new token. A draft's is the past's length plus
/// its depth in the tree.
NEREID_DEVICE int implied_position(const PagedBatch& batch, const u64* tree,
                                   const Sequence& sequence, int token) {
  constexpr int tree_bits = 8 * sizeof(u64);
  if (tree == nullptr || sequence.queries > tree_bits) return key_of_token(batch, sequence, token);
  const u64 ancestors = tree[sequence.start + token] & ((u64{1} << token) - 1);
  return key_of_token(batch, sequence, 0) + hw::count_bits(static_cast<u32>(ancestors)) +
         hw::count_bits(static_cast<u32>(ancestors >> 32));
}

}  // namespace nereid::kernel
