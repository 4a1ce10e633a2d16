#pragma once

#include <string_view>

#include "nereid/chip.hpp"

namespace nereid::jit {

/// An architecture with a number of multiprocessors, which is what the interpreter acts as.
struct ChipModel {
  static constexpr int most_multiprocessors = 1024;

  Chip chip;
  int multiprocessors = 0;

  /// From `RuntimeOptions::interpret_chip`.
  [[nodiscard]] static ChipModel parse(std::string_view text);
};

}  // namespace nereid::jit
