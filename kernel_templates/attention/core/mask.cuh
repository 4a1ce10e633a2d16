// Which keys a query can see, as a range.
//
// Constants: CAUSAL (there is a bound on the right), WINDOW (and on the left) and TREE.
#pragma once

#include "kernel_templates/attention/core/score_function.cuh"
#include "kernel_templates/attention/core/sequence.cuh"
#include "kernel_templates/common/warp.cuh"

namespace nereid::kernel {

using user::KeyRange;
using UserFunction = user::Function<FUNCTION != 0>;

constexpr int max_tree_queries = 64;

/// A query's path through a tree of drafts. Positions count along it, as if the other branches were
/// not in the cache. With no tree, a key's position is its index.
struct Branch {
  int root;    // The key of the sequence's first query.
  u64 hidden;  // The queries that are not on it.

  static NEREID_DEVICE Branch of(const ScoreParams& params, const Sequence& sequence, int query) {
    const bool is_tree = TREE && sequence.queries <= max_tree_queries;
    return {sequence.position_of(0), is_tree ? ~params.tree[sequence.start + query] : 0};
  }

  [[nodiscard]] NEREID_DEVICE bool hides(int key) const {
    const u32 draft = key - root;
    return TREE && draft < max_tree_queries && (hidden >> draft & 1) != 0;
  }

  [[nodiscard]] NEREID_DEVICE int position_of(int key) const {
    const u32 draft = key - root;
    if (!TREE || draft >= max_tree_queries) return key;
    const u64 before = hidden & ((u64{1} << draft) - 1);
    return key - hw::count_bits(static_cast<u32>(before)) -
           hw::count_bits(static_cast<u32>(before >> 32));
  }

  [[nodiscard]] NEREID_DEVICE int first_key_at(int position) const {
    int key = position;
    NEREID_NO_UNROLL
    for (int draft = 0; TREE && draft < max_tree_queries && root + draft < key; ++draft)
      key += static_cast<int>(hidden >> draft & 1);
    return key;
  }
};

/// A sequence that is too long for a tree is plainly causal. This says whether the word of any of
/// its queries from `first` to `end` asks for more. A whole warp calls it.
NEREID_DEVICE bool overflows_tree(const ScoreParams& params, const Sequence& sequence, int first,
                                  int end) {
  if (!TREE || sequence.queries <= max_tree_queries) return false;
  bool hides = false;
  NEREID_NO_UNROLL
  for (int query = first + lane_index(); query < end; query += warp_size) {
    const u64 word = params.tree[sequence.start + query];
    const u64 earlier = query < max_tree_queries ? (u64{1} << query) - 1 : ~u64{0};
    hides |= word != 0 && (earlier & ~word) != 0;
  }
  return hw::any(hides);
}

NEREID_DEVICE UserFunction function_for(const ScoreParams& params, const Sequence& sequence,
                                        int query, int position) {
  return {
      {params.function_tensors, sequence.index, query, position, sequence.queries, sequence.keys}};
}

/// It lies within the sequence. If it is empty, `end` may be less than `begin`.
NEREID_DEVICE KeyRange visible_keys(const ScoreParams& params, const Sequence& sequence,
                                    int query) {
  // Each bound is written so that it cannot overflow.
  const int own_key = sequence.position_of(query);
  KeyRange range = {0, sequence.keys};
  if constexpr (CAUSAL)
    range.end = own_key + hw::min(params.window_right + 1, sequence.queries - query);
  if constexpr (WINDOW || UserFunction::has_range) {
    const Branch branch = Branch::of(params, sequence, query);
    const int position = branch.position_of(own_key);
    if constexpr (WINDOW) range.begin = hw::max(position, params.window_left) - params.window_left;
    if constexpr (UserFunction::has_range) {
      const KeyRange own = function_for(params, sequence, query, position).range();
      range = {hw::max(range.begin, hw::min(own.begin, sequence.keys)),
               hw::min(range.end, branch.first_key_at(hw::min(range.end, own.end)))};
    }
    if constexpr (TREE) range.begin = hw::min(branch.first_key_at(range.begin), own_key + 1);
  }
  return {TREE ? hw::max(range.begin, 0) : range.begin, hw::max(range.end, 0)};
}

/// The range that covers those of every `step`th query from `first` to `end`.
NEREID_DEVICE KeyRange keys_seen_by(const ScoreParams& params, const Sequence& sequence, int first,
                                    int end, int step = 1) {
  if constexpr (!UserFunction::has_range) {
    // A later draft may be less deep, but none is less deep than the first.
    const bool is_tree = TREE && sequence.queries <= max_tree_queries;
    return {visible_keys(params, sequence, is_tree ? 0 : first).begin,
            visible_keys(params, sequence, end - 1).end};
  }
  KeyRange all = {hw::max(sequence.keys, 0), 0};
  for (int query = first; query < end; query += step) {
    const KeyRange own = visible_keys(params, sequence, query);
    if (own.begin < own.end) all = {hw::min(all.begin, own.begin), hw::max(all.end, own.end)};
  }
  return all;
}

NEREID_DEVICE bool touches(KeyRange keys, int first, int count) {
  return hw::max(first, keys.begin) < hw::min(first + count, keys.end);
}

/// The tiles that cover a range. An empty range has one, all masked, so that its rows get written.
struct TileRange {
  int first;
  int count;

  static NEREID_DEVICE TileRange covering(KeyRange keys, u32 width) {
    if (keys.end <= keys.begin) return {0, 1};
    const int first = static_cast<int>(static_cast<u32>(keys.begin) / width);
    return {first, static_cast<int>(static_cast<u32>(keys.end - 1) / width) + 1 - first};
  }

  [[nodiscard]] NEREID_DEVICE int last() const { return first + count - 1; }
};

}  // namespace nereid::kernel
