// The memory that a tensor spans.
#pragma once

#include <cstddef>
#include <span>

#include "nereid/tensor.hpp"

namespace nereid {

/// From its lowest element to its highest, with any gaps between them.
[[nodiscard]] inline std::span<std::byte> extent_of(const Tensor& tensor) {
  if (!tensor || tensor.elements() == 0) return {};
  const int element = size_of(tensor.dtype());
  auto* begin = static_cast<std::byte*>(tensor.data());
  auto* end = begin + element;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    (tensor.stride(axis) < 0 ? begin : end) +=
        (tensor.size(axis) - 1) * tensor.stride(axis) * element;
  }
  return {begin, end};
}

/// Whether its elements fill its extent, in any order of the axes.
[[nodiscard]] inline bool is_dense(const Tensor& tensor) {
  return !tensor || std::ssize(extent_of(tensor)) == tensor.elements() * size_of(tensor.dtype());
}

}  // namespace nereid
