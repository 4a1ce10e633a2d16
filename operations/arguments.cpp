#include "operations/arguments.hpp"

#include <algorithm>
#include <string>

#include "support/extent.hpp"
#include "support/overlap.hpp"

namespace nereid {

void Argument::fail_on_shape(Argument self, std::string_view axes, Sizes sizes, bool broadcasts) {
  std::vector<std::string> wanted;
  for (const std::int64_t size : sizes)
    wanted.push_back(size == any_size ? "*" : fmt::to_string(size));
  fail(ErrorCode::invalid_argument, "{} must be {}{}, here [{}], but {}", self.name_, axes,
       broadcasts ? " with 1 on any axis" : "", fmt::join(wanted, ", "),
       self.tensor_ ? fmt::format("is {}", self.tensor_.shape()) : "is missing");
}

void Argument::fail_on_dtype(Argument self, std::initializer_list<Dtype> dtypes) {
  fail(ErrorCode::invalid_argument, "{} must be {}, but is {}", self.name_,
       fmt::join(dtypes, " or "), self.tensor_.dtype());
}

void Argument::check_closely(Argument self) {
  const auto& [name, tensor] = self;
  for (const std::int64_t size : tensor.shape()) {
    require_supported(size <= max_count,
                      "{} has an axis of {}; split the call so that none passes {}", name, size,
                      max_count);
  }
  require(tensor.data() != nullptr || tensor.elements() == 0, "{} has a null pointer", name);
  require(self.is_aligned(), "{} is at {}, which is not aligned for {}", name, tensor.data(),
          tensor.dtype());
}

const Argument& Argument::broadcasts_to(std::string_view axes, Sizes sizes) const {
  if (!fits(sizes, true)) fail_on_shape(*this, axes, sizes, true);
  return is_addressable(tensor_.rank());
}

const Argument& Argument::has_rank(int rank) const {
  require(tensor_.rank() == rank, "{} must have {} axes, but has shape {}", name_, rank,
          tensor_.shape());
  return is_addressable(rank);
}

void Argument::check_needs_no_stride(Argument self) {
  const auto& [name, tensor] = self;
  require_supported(tensor.shape().back() == 1 || tensor.elements() == 0,
                    "the last axis of {} must have stride 1, but its strides are {}; pass a "
                    "contiguous copy",
                    name, tensor.strides());
}

Output::Output(std::string_view name, const Tensor& tensor)
    : name_(name), tensor_(tensor), extent_(extent_of(tensor)) {
  bool repeats = std::ssize(extent_) < tensor.elements() * size_of(tensor.dtype());
  for_each_axis(tensor.rank(),
                [&](int axis) { repeats |= tensor.stride(axis) == 0 && tensor.size(axis) > 1; });
  require(!repeats || extent_.empty(),
          "{} is written, so it cannot broadcast or overlap itself, but its strides are {}", name,
          tensor.strides());
}

const Output& Output::is_apart_from(std::string_view name, const Tensor& other) const {
  require(!intersect(extent_, extent_of(other)) || !share_memory(tensor_, other),
          "{} and {} are the same memory, or overlap; give each its own", name_, name);
  return *this;
}

const Output& Output::is_or_is_apart_from(std::string_view name, const Tensor& other) const {
  if (tensor_.data() != other.data() || extent_.empty()) return is_apart_from(name, other);
  bool is_same = tensor_.dtype() == other.dtype();
  for_each_axis(tensor_.rank(), [&](int axis) {
    is_same &= tensor_.stride(axis) == other.stride(axis) || tensor_.size(axis) == 1;
  });
  require(is_same, "{} starts at {}, but is {} with strides {} instead of {} with {}", name_, name,
          tensor_.dtype(), tensor_.strides(), other.dtype(), other.strides());
  return *this;
}

int vector_width(Dtype dtype, std::int64_t run, std::initializer_list<const Tensor*> tensors) {
  const auto aligned = [](const Tensor* tensor) {
    return !*tensor ||
           (row_alignment(*tensor, tensor->rank()) == 16 && tensor->strides().back() == 1);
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
