#include "kernel_templates/arguments.hpp"

#include <algorithm>
#include <string>

namespace nereid {
namespace {

std::uintptr_t address_of(const Tensor& tensor) {
  return reinterpret_cast<std::uintptr_t>(tensor.data());
}

[[noreturn]] void fail_on_shape(std::string_view name, const Tensor& tensor, std::string_view axes,
                                std::initializer_list<std::int64_t> sizes) {
  std::vector<std::string> wanted;
  for (const std::int64_t size : sizes)
    wanted.push_back(size == any_size ? "*" : fmt::to_string(size));
  fail(ErrorCode::invalid_argument, "{} must be {}, here [{}], but {}", name, axes,
       fmt::join(wanted, ", "), tensor ? fmt::format("is {}", tensor.shape()) : "is missing");
}

}  // namespace

const Argument& Argument::has_shape(std::string_view axes,
                                    std::initializer_list<std::int64_t> sizes) const {
  const auto fits = [](auto size, auto wanted) { return wanted == any_size || size == wanted; };
  if (!std::ranges::equal(tensor_.shape(), sizes, fits)) fail_on_shape(name_, tensor_, axes, sizes);
  return is_addressable();
}

const Argument& Argument::broadcasts_to(std::string_view axes,
                                        std::initializer_list<std::int64_t> sizes) const {
  const auto fits = [](auto size, auto wanted) {
    return wanted == any_size || size == wanted || size == 1;
  };
  if (!std::ranges::equal(tensor_.shape(), sizes, fits))
    fail_on_shape(name_, tensor_, fmt::format("{} with 1 on any axis", axes), sizes);
  return is_addressable();
}

const Argument& Argument::has_rank(int rank) const {
  require(tensor_.rank() == rank, "{} must have {} axes, but has shape {}", name_, rank,
          tensor_.shape());
  return is_addressable();
}

const Argument& Argument::is_addressable() const {
  for (const std::int64_t size : tensor_.shape()) {
    require_supported(size <= max_count,
                      "{} has an axis of {}; split the call so that none passes {}", name_, size,
                      max_count);
  }
  require(tensor_.data() != nullptr || tensor_.elements() == 0, "{} has a null pointer", name_);
  require((address_of(tensor_) & (size_of(tensor_.dtype()) - 1)) == 0,
          "{} is at {}, which is not aligned for {}", name_, tensor_.data(), tensor_.dtype());
  return *this;
}

const Argument& Argument::has_dtype(std::initializer_list<Dtype> dtypes) const {
  require(std::ranges::count(dtypes, tensor_.dtype()) != 0, "{} must be {}, but is {}", name_,
          fmt::join(dtypes, " or "), tensor_.dtype());
  return *this;
}

const Argument& Argument::has_contiguous_rows() const {
  require_supported(
      tensor_.strides().back() == 1 || tensor_.shape().back() == 1 || tensor_.elements() == 0,
      "the last axis of {} must have stride 1, but its strides are {}; pass a "
      "contiguous copy",
      name_, tensor_.strides());
  return *this;
}

const Argument& Argument::is_writable() const {
  for (int axis = 0; axis < tensor_.rank(); ++axis) {
    require(tensor_.stride(axis) != 0 || tensor_.size(axis) <= 1 || tensor_.elements() == 0,
            "{} is written, so it cannot broadcast, but its strides are {}", name_,
            tensor_.strides());
  }
  return *this;
}

const Argument& Argument::is_apart_from(std::string_view name, const Tensor& other) const {
  require(tensor_.data() != other.data() || tensor_.elements() == 0 || other.elements() == 0,
          "{} and {} are the same memory; give each its own", name_, name);
  return *this;
}

int row_alignment(const Tensor& tensor) {
  std::uintptr_t bits = address_of(tensor) | 16U;
  for (int axis = 0; axis + 1 < tensor.rank(); ++axis) {
    if (tensor.size(axis) > 1) bits |= tensor.stride(axis) * size_of(tensor.dtype());
  }
  return 1 << std::countr_zero(bits);
}

int vector_width(Dtype dtype, std::int64_t run, std::initializer_list<const Tensor*> tensors) {
  const auto aligned = [](const Tensor* tensor) {
    return !*tensor || (row_alignment(*tensor) == 16 && tensor->strides().back() == 1);
  };
  return run * size_of(dtype) % 16 == 0 && std::ranges::all_of(tensors, aligned)
             ? 16 / size_of(dtype)
             : 1;
}

void check_limits(const Limits& limits) {
  require(limits.max_batch >= 1 && limits.max_length >= 1 &&
              std::max(limits.max_batch, limits.max_length) <= std::int64_t{1} << 31,
          "max_batch and max_length must be from 1 to 2^31, but are {} and {}", limits.max_batch,
          limits.max_length);
}

std::vector<std::int64_t> buckets_up_to(std::initializer_list<std::int64_t> factors) {
  double most = 1;  // The product may pass 64 bits.
  for (const std::int64_t factor : factors) most *= static_cast<double>(factor);
  std::vector<std::int64_t> sizes = {1};
  while (static_cast<double>(sizes.back()) < std::min(most, 0x1p56))
    sizes.push_back(2 * sizes.back());
  return sizes;
}

}  // namespace nereid
