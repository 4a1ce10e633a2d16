// How a call is cut into tiles. Where they make only a few rounds of the grid, the best height
// turns on their exact count, which a key's powers of two hide.
#pragma once

#include <array>
#include <cstdint>

#include "operations/attention/shape_class.hpp"

namespace nereid {

inline constexpr std::array tile_heights = {64, 128, 192};

struct KeySizes {
  std::int64_t rows;
  std::int64_t queries;
  std::int64_t keys;
};

/// Whether the key holds `Tiling::best_height`: for short causal prompts, and for long tiles of
/// about one length. Sizes that round up alike get the same answer.
[[nodiscard]] bool has_counted_height(const AttentionClass& shape, bool packed, KeySizes sizes);

struct Tiling {
  std::int64_t head_dim;
  std::int64_t value_dim;
  std::int64_t q_heads;
  int gqa_heads;
  bool causal;
  bool packed;
  std::int64_t sequences;
  std::int64_t queries;  // Of one sequence, or of all that are packed.
  std::int64_t keys;     // Likewise.
  int multiprocessors;

  /// The lengths of a packed batch are on the device, so their means stand in for them.
  [[nodiscard]] KeySizes sizes() const;

  /// At most this many, for a packed batch.
  [[nodiscard]] std::int64_t tiles(int height) const;

  /// How many blocks should share the keys of each tile in the last round.
  [[nodiscard]] int key_splits(std::int64_t tiles) const;

  [[nodiscard]] int best_height() const;
};

}  // namespace nereid
