#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <vector>

#include "jit/device.hpp"

namespace nereid::jit {

/// Scratch memory for launches that do not overlap. Graphs and work in flight may still use a block
/// that it has outgrown, so it keeps them all; doubling bounds their sum.
class GrowingMemory {
 public:
  /// It may allocate, also during a capture.
  [[nodiscard]] void* at_least(std::size_t bytes, Device& device) {
    if (bytes > bytes_) {
      const std::size_t grown = std::max(bytes, 2 * bytes_);
      blocks_.push_back(device.allocate(grown, Placement::device));
      bytes_ = grown;
    }
    return blocks_.empty() ? nullptr : blocks_.back().get();
  }

 private:
  std::vector<std::shared_ptr<void>> blocks_;
  std::size_t bytes_ = 0;
};

}  // namespace nereid::jit
