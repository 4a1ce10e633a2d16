// The costs here were fitted on an H200.
#include "operations/flash/tiling.hpp"

#include <algorithm>
#include <bit>

#include "kernel_templates/attention/core/tile_shape.h"
#include "operations/attention/cluster_size.hpp"

namespace nereid {
namespace {

constexpr std::int64_t longest_short_prompt = 256;
constexpr std::int64_t fewest_long_keys = 513;
constexpr std::int64_t most_counted_rows = 1 << 19;  // With more, the last round hardly matters.

/// What a round of each height takes. The tallest has no room for the widest heads.
using RoundCosts = std::array<float, tile_heights.size()>;
constexpr float too_tall = 1e9F;

RoundCosts short_round_costs(const Tiling& call) {
  const std::int64_t widest = std::max(call.head_dim, call.value_dim);
  if (widest <= 64) return {1, 1.1F, 1.75F};
  if (widest <= 128) return {1, 1.7F, 2.8F};
  return {1, 1.5F, too_tall};
}

RoundCosts long_round_costs(const Tiling& call) {
  if (call.head_dim <= 64 && call.value_dim <= 64) return {1, 1.4F, 1.8F};
  if (call.head_dim <= 192 && call.value_dim <= 128) return {1, 1.3F, 1.8F};
  return {1, 1.25F, too_tall};
}

std::int64_t tiles_for(const Tiling& call, std::int64_t per_pack) {
  const int slice = kernel::slice_columns(static_cast<int>(call.value_dim));
  return per_pack * call.q_heads / call.gqa_heads *
         hw::ceil_div<std::int64_t>(call.value_dim, slice);
}

/// A last round that is not full has the shortest tiles, so it counts for less.
std::int64_t short_work(const Tiling& call, int height) {
  const std::int64_t tiles = call.tiles(height);
  return hw::round_up<std::int64_t>(tiles, call.multiprocessors) +
         std::max<std::int64_t>(tiles, call.multiprocessors);
}

/// On average the last tile of a packed sequence is half empty.
std::int64_t likely_tiles(const Tiling& call, int height) {
  const auto full = hw::ceil_div<std::int64_t>(call.queries, height / call.gqa_heads);
  return tiles_for(call, std::max(full + (call.sequences - 1) / 2, call.sequences));
}

/// In keys, for the block that ends last.
std::int64_t long_work(const Tiling& call, int height) {
  constexpr int start_cost = 250;
  constexpr int merge_cost = 200;
  const KeySizes sizes = call.sizes();
  const std::int64_t hidden = call.causal ? sizes.queries : 0;  // From the shortest tile.
  const std::int64_t mean_keys = sizes.keys - hidden / 2;
  const std::int64_t most_tiles = call.tiles(height);
  const std::int64_t tiles = call.packed ? likely_tiles(call, height) : most_tiles;
  const std::int64_t rounds = tiles / call.multiprocessors;
  const std::int64_t whole = rounds * (start_cost + mean_keys);
  if (tiles == rounds * call.multiprocessors) return whole;

  const int splits = call.key_splits(most_tiles);
  if (splits == 1) return whole + start_cost + sizes.keys - (rounds == 0 ? 0 : hidden);
  return whole + start_cost + merge_cost + (rounds == 0 ? sizes.keys : mean_keys) / splits;
}

}  // namespace

bool has_counted_height(const AttentionClass& shape, bool packed, KeySizes sizes) {
  if (shape.dtype == Dtype::f32) return false;
  if (sizes.keys <= longest_short_prompt) {
    return !packed && shape.has_right_bound() && sizes.queries > 64 &&
           sizes.queries <= longest_short_prompt;
  }
  const Scoring& scoring = shape.scoring;
  if (sizes.keys < fewest_long_keys || sizes.rows > most_counted_rows || scoring.window.left >= 0 ||
      scoring.mask || scoring.bias || scoring.function != nullptr) {
    return false;
  }
  return (!packed && !shape.has_right_bound()) ||
         std::bit_ceil<std::uint64_t>(sizes.queries) < std::bit_ceil<std::uint64_t>(sizes.keys);
}

KeySizes Tiling::sizes() const {
  if (!packed) return {sequences * queries * q_heads, queries, keys};
  const auto mean = [&](std::int64_t tokens) {
    return sequences > 1 ? hw::ceil_div(tokens, sequences) : tokens;
  };
  return {queries * q_heads, mean(queries), mean(keys)};
}

std::int64_t Tiling::tiles(int height) const {
  const auto each = hw::ceil_div<std::int64_t>(queries, height / gqa_heads);
  return tiles_for(*this,
                   packed ? each + std::max<std::int64_t>(sequences - 1, 0) : each * sequences);
}

int Tiling::key_splits(std::int64_t tiles) const {
  constexpr int keys_worth_a_block = 192;
  const std::int64_t last_round = tiles % multiprocessors;
  if (last_round == 0) return 1;
  const std::int64_t wanted = (sizes().keys - 64) / keys_worth_a_block;
  if (last_round == tiles) return cluster_blocks(tiles, wanted, multiprocessors);

  // Whole rounds need all multiprocessors, which no larger cluster than a pair can use. They are
  // also dealt without a counter, so their tiles must be of about one length.
  constexpr int keys_per_query = 3;
  const bool is_even = !packed && (!causal || keys >= keys_per_query * queries);
  if (!is_even || multiprocessors % 2 != 0) return 1;
  return cluster_blocks(last_round, std::min<std::int64_t>(wanted, 2), multiprocessors);
}

int Tiling::best_height() const {
  const bool is_short = sizes().keys <= longest_short_prompt;
  RoundCosts times = is_short ? short_round_costs(*this) : long_round_costs(*this);
  const auto work = is_short ? short_work : long_work;
  for (std::size_t index = 0; index < times.size(); ++index)
    times[index] *= static_cast<float>(work(*this, tile_heights[index]));
  return tile_heights[std::ranges::min_element(times) - times.begin()];
}

}  // namespace nereid
