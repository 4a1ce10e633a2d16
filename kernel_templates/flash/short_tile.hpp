// The height of tile for short causal prompts. They take only a few rounds of the grid, so the best
// turns on the exact count of tiles, which a key's powers of two hide.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernel_templates/attention/shape_class.hpp"

namespace nereid {

constexpr std::array short_tile_heights = {64, 128, 192};

/// For a batch that is not packed.
[[nodiscard]] inline bool is_short_prompt(const AttentionClass& shape, std::int64_t queries,
                                          std::int64_t keys) {
  return shape.has_right_bound() && shape.dtype != Dtype::f32 && queries > 64 &&
         std::max(queries, keys) <= 256;
}

/// What a round of each height takes, as fitted on an H200. The tallest cannot have wide heads.
constexpr std::array<float, 3> round_costs(std::int64_t head_dim) {
  if (head_dim <= 64) return {1, 1.1F, 1.75F};
  if (head_dim <= 128) return {1, 1.7F, 2.8F};
  return {1, 1.5F, 1e9F};
}

/// `heads` counts the query heads of all sequences.
[[nodiscard]] inline int short_tile_height(std::int64_t head_dim, int pack_heads,
                                           std::int64_t heads, int queries, int multiprocessors) {
  const std::array costs = round_costs(head_dim);
  const std::int64_t packs = heads / pack_heads;
  std::array<float, 3> times{};
  for (std::size_t index = 0; index < times.size(); ++index) {
    const std::int64_t tiles =
        packs * hw::ceil_div(queries, short_tile_heights[index] / pack_heads);
    // A last round that is not full has the shortest tiles, so it counts for less.
    const std::int64_t places = hw::round_up<std::int64_t>(tiles, multiprocessors) +
                                std::max<std::int64_t>(tiles, multiprocessors);
    times[index] = costs[index] * static_cast<float>(places);
  }
  return short_tile_heights[std::ranges::min_element(times) - times.begin()];
}

}  // namespace nereid
