#pragma once

#include <array>

#include "nereid/tensor.hpp"

namespace nereid::jit {

/// All that a TMA map holds besides its tensor's address and layout.
struct TmaFormat {
  int type;     ///< A `CUtensorMapDataType`.
  int swizzle;  ///< A `CUtensorMapSwizzle`.
  std::array<int, Tensor::max_rank> box;
  bool promotes_to_l2 = false;  ///< In lines of 128 bytes.
  bool pads_with_nan = false;
};

}  // namespace nereid::jit
