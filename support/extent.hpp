// The memory that a tensor spans.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <span>

#include "nereid/tensor.hpp"

namespace nereid {

/// From its lowest element to its highest, with any gaps between them.
[[nodiscard]] inline std::span<std::byte> extent_of(const Tensor& tensor) {
  std::int64_t lowest = 0;
  std::int64_t range = 0;
  bool is_empty = !tensor;
  for (int axis = 0; axis < Tensor::max_rank; ++axis) {
    if (axis >= tensor.rank()) break;
    const std::int64_t reach = (tensor.size(axis) - 1) * tensor.stride(axis);
    lowest += std::min<std::int64_t>(reach, 0);
    range += std::abs(reach);
    is_empty |= tensor.size(axis) == 0;
  }
  if (is_empty) return {};
  const int element = size_of(tensor.dtype());
  return {static_cast<std::byte*>(tensor.data()) + lowest * element,
          static_cast<std::size_t>((range + 1) * element)};
}

[[nodiscard]] inline bool intersect(std::span<std::byte> one, std::span<std::byte> other) {
  return one.data() < other.data() + other.size() && other.data() < one.data() + one.size();
}

/// Whether its elements fill its extent, in any order of the axes.
[[nodiscard]] inline bool is_dense(const Tensor& tensor) {
  return !tensor || std::ssize(extent_of(tensor)) == tensor.elements() * size_of(tensor.dtype());
}

}  // namespace nereid
