#include "nereid/tensor.hpp"

#include <algorithm>
#include <cstddef>

#include "support/fail.hpp"

namespace nereid {
namespace {

// Far above any memory, and far enough below 2^63 that offsets in bytes cannot overflow.
constexpr std::int64_t max_extent = std::int64_t{1} << 56;

bool is_bounded_product(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  return !__builtin_mul_overflow(a, b, &product) && product < max_extent && product > -max_extent;
}

[[gnu::cold, gnu::noinline]] void check_layout(std::span<const std::int64_t> shape,
                                               std::span<const std::int64_t> strides) {
  require(!shape.empty() && shape.size() <= Tensor::max_rank, "a tensor has 1 to {} axes, not {}",
          Tensor::max_rank, shape.size());
  require(strides.empty() || strides.size() == shape.size(),
          "shape {} and strides {} differ in length", shape, strides);
  require(std::ranges::min(shape) >= 0, "shape {} has a negative size", shape);
  std::int64_t dense = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t step = std::max<std::int64_t>(shape[axis], 1);
    require(is_bounded_product(dense, step) &&
                (strides.empty() || is_bounded_product(shape[axis], strides[axis])),
            "a tensor of shape {} spans more than 2^56 elements; check its shape and strides",
            shape);
    dense *= step;
  }
}

}  // namespace

Tensor::Tensor(const void* data, Dtype dtype, std::span<const std::int64_t> shape,
               std::span<const std::int64_t> strides)
    : data_(const_cast<void*>(data)), dtype_(dtype), rank_(static_cast<int>(shape.size())) {
  if (shape.empty() || shape.size() > max_rank ||
      (!strides.empty() && strides.size() != shape.size()))
    check_layout(shape, strides);
  // No size or stride is above all their bits together, and a negative one sets the highest.
  std::uint64_t size_bits = 0;
  std::uint64_t stride_bits = 0;
  std::int64_t dense = 1;
  for (int axis = max_rank - 1; axis >= 0; --axis) {
    if (axis >= rank_) continue;
    size_bits |= shape_[axis] = shape[axis];
    stride_bits |= strides_[axis] = strides.empty() ? dense : strides[axis];
    if (__builtin_mul_overflow(dense, std::max<std::int64_t>(shape_[axis], 1), &dense)) {
      dense = max_extent;
      break;
    }
  }
  if (dense >= max_extent || size_bits >= 1U << 24 || stride_bits > UINT32_MAX)
    check_layout(shape, strides);
}

Tensor Tensor::slice(int axis, std::int64_t begin, std::int64_t end) const {
  check_axis(axis, rank_);
  require(begin >= 0 && begin <= end && end <= shape_[axis],
          "slice {} to {} is outside axis {} of shape {}", begin, end, axis, shape());
  Tensor part = *this;
  part.data_ = static_cast<std::byte*>(data_) + begin * strides_[axis] * size_of(dtype_);
  part.shape_[axis] = end - begin;
  return part;
}

Tensor Tensor::select(int axis, std::int64_t index) const {
  require(rank_ > 1, "select needs two axes or more; use slice");
  check_axis(axis, rank_);
  require(index >= 0 && index < shape_[axis], "index {} is outside axis {} of shape {}", index,
          axis, shape());
  Tensor part = rearranged(rank_ - 1, [=](const Axes& from, int to, std::int64_t /*filler*/) {
    return to + 1 == max_rank ? 0 : from[to < axis ? to : to + 1];
  });
  part.data_ = static_cast<std::byte*>(data_) + index * strides_[axis] * size_of(dtype_);
  return part;
}

void Tensor::fail_on_axis(int axis, int axes) {
  fail(ErrorCode::invalid_argument, "axis {} is not among the tensor's {} axes", axis, axes);
}

void Tensor::fail_to_add_axis(int axes) {
  fail(ErrorCode::invalid_argument, "cannot add an axis to a tensor with {} axes", axes);
}

}  // namespace nereid
