#pragma once

#include "nereid/tensor.hpp"

namespace nereid {

/// Whether two views have a byte in common. Those that only interleave, as slices of a fused tensor
/// do, have none.
[[nodiscard]] bool share_memory(const Tensor& one, const Tensor& other);

}  // namespace nereid
