// Which keys a query can see, as a range.
//
// Constants: CAUSAL (there is a bound on the right), WINDOW (and on the left).
#pragma once

#include "kernel_templates/attention/sequence.cuh"
#include "kernel_templates/attention/user_function.cuh"

namespace nereid::kernel {

using user::KeyRange;

NEREID_DEVICE user::Function function_for(const ScoreParams& params, const Sequence& sequence,
                                          int query) {
  return {{params.function_tensors, sequence.index, query, sequence.position_of(query),
           sequence.queries, sequence.keys}};
}

/// It lies within the sequence. If it is empty, `end` may be less than `begin`.
NEREID_DEVICE KeyRange visible_keys(const ScoreParams& params, const Sequence& sequence,
                                    int query) {
  // Each bound is written so that it cannot overflow.
  const int position = sequence.position_of(query);
  KeyRange range = {0, sequence.keys};
  if constexpr (CAUSAL)
    range.end = position + hw::min(params.window_right + 1, sequence.queries - query);
  if constexpr (WINDOW) range.begin = hw::max(position, params.window_left) - params.window_left;
  if constexpr (user::has_range) {
    const KeyRange own = function_for(params, sequence, query).range();
    range = {hw::max(range.begin, hw::min(own.begin, sequence.keys)), hw::min(range.end, own.end)};
  }
  return {range.begin, hw::max(range.end, 0)};
}

/// The range that covers those of every `step`th query from `first` to `end`.
NEREID_DEVICE KeyRange keys_seen_by(const ScoreParams& params, const Sequence& sequence, int first,
                                    int end, int step = 1) {
  if constexpr (!user::has_range) {
    return {visible_keys(params, sequence, first).begin,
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
