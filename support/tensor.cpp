#include "nereid/tensor.hpp"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "support/fail.hpp"

namespace nereid {
namespace {

// Far above any memory, and far enough below 2^63 that offsets in bytes cannot overflow.
constexpr std::int64_t max_extent = std::int64_t{1} << 56;

std::int64_t bounded_product(std::int64_t a, std::int64_t b, std::span<const std::int64_t> shape) {
  std::int64_t product = 0;
  require(!__builtin_mul_overflow(a, b, &product) && product < max_extent && product > -max_extent,
          "a tensor of shape {} spans more than 2^56 elements; check its shape and strides", shape);
  return product;
}

void check_axis(int axis, int axes) {
  require(axis >= 0 && axis < axes, "axis {} is not among the tensor's {} axes", axis, axes);
}

}  // namespace

Tensor::Tensor(const void* data, Dtype dtype, std::span<const std::int64_t> shape,
               std::span<const std::int64_t> strides)
    : data_(const_cast<void*>(data)), dtype_(dtype), rank_(static_cast<int>(shape.size())) {
  require(!shape.empty() && shape.size() <= max_rank, "a tensor has 1 to {} axes, not {}", max_rank,
          shape.size());
  require(strides.empty() || strides.size() == shape.size(),
          "shape {} and strides {} differ in length", shape, strides);
  std::int64_t dense = 1;
  for (int axis = rank_ - 1; axis >= 0; --axis) {
    require(shape[axis] >= 0, "shape {} has a negative size", shape);
    shape_[axis] = shape[axis];
    strides_[axis] = strides.empty() ? dense : strides[axis];
    bounded_product(shape_[axis], strides_[axis], shape);
    dense = bounded_product(dense, std::max<std::int64_t>(shape[axis], 1), shape);
  }
}

std::int64_t Tensor::elements() const {
  std::int64_t count = rank_ == 0 ? 0 : 1;
  for (const std::int64_t size : shape()) count *= size;
  return count;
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
  Tensor part = slice(axis, index, index + 1);
  std::shift_left(part.shape_.begin() + axis, part.shape_.end(), 1);
  std::shift_left(part.strides_.begin() + axis, part.strides_.end(), 1);
  --part.rank_;
  return part;
}

Tensor Tensor::unsqueeze(int axis) const {
  require(rank_ > 0 && rank_ < max_rank, "cannot add an axis to a tensor with {} axes", rank_);
  check_axis(axis, rank_ + 1);
  Tensor wider = *this;
  std::shift_right(wider.shape_.begin() + axis, wider.shape_.end(), 1);
  std::shift_right(wider.strides_.begin() + axis, wider.strides_.end(), 1);
  wider.shape_[axis] = 1;
  wider.strides_[axis] = 0;
  ++wider.rank_;
  return wider;
}

Tensor Tensor::transpose(int first, int second) const {
  check_axis(first, rank_);
  check_axis(second, rank_);
  Tensor swapped = *this;
  std::swap(swapped.shape_[first], swapped.shape_[second]);
  std::swap(swapped.strides_[first], swapped.strides_[second]);
  return swapped;
}

}  // namespace nereid
