// What every launcher does with its tensors: check them, and describe them to a kernel.
#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>
#include <vector>

#include "kernel_templates/common/rows.h"
#include "nereid/runtime.hpp"
#include "support/dtype.hpp"
#include "support/fail.hpp"

namespace nereid {

/// Grids, and the indices that kernels keep in 32 bits, stay below this.
constexpr std::int64_t max_count = (std::int64_t{1} << 31) - 1024;

constexpr std::int64_t any_size = -1;

[[nodiscard]] inline std::uintptr_t address_of(const Tensor& tensor) {
  return reinterpret_cast<std::uintptr_t>(tensor.data());
}

/// A loop of a fixed length unrolls, where one up to `axes` would be vectorised, and be slower.
[[gnu::always_inline]] inline void for_each_axis(int axes, const auto& visit) {
  for (int axis = 0; axis < Tensor::max_rank; ++axis) {
    if (axis >= axes) break;
    visit(axis);
  }
}

/// Checks one argument. Each check names it in its message. Every call makes dozens, so they are
/// inline, where their lists unroll, and their messages are not.
class Argument {
 public:
  using Sizes = std::initializer_list<std::int64_t>;

  Argument(std::string_view name, const Tensor& tensor) : name_(name), tensor_(tensor) {}

  /// `axes` is the shape in words. It also checks the pointer.
  [[gnu::always_inline]] const Argument& has_shape(std::string_view axes, Sizes sizes) const {
    if (!fits(sizes, false)) fail_on_shape(*this, axes, sizes, false);
    return is_addressable(static_cast<int>(sizes.size()));
  }
  /// The same, but any axis may also have size 1.
  const Argument& broadcasts_to(std::string_view axes, Sizes sizes) const;
  const Argument& has_rank(int rank) const;
  [[gnu::always_inline]] const Argument& has_dtype(std::initializer_list<Dtype> dtypes) const {
    for (const Dtype dtype : dtypes) {
      if (dtype == tensor_.dtype()) return *this;
    }
    fail_on_dtype(*this, dtypes);
  }
  const Argument& has_contiguous_rows() const {
    if (tensor_.strides().back() != 1) check_needs_no_stride(*this);
    return *this;
  }

 private:
  [[gnu::always_inline]] bool fits(Sizes sizes, bool broadcasts) const {
    if (tensor_.rank() != std::ssize(sizes)) return false;
    for (int axis = 0; const std::int64_t wanted : sizes) {
      const std::int64_t size = tensor_.size(axis++);
      if (size != wanted && wanted != any_size && !(broadcasts && size == 1)) return false;
    }
    return true;
  }

  [[gnu::always_inline]] const Argument& is_addressable(int rank) const {
    std::int64_t bits = 0;  // No size is above all their bits together.
    for (int axis = 0; axis < rank; ++axis) bits |= tensor_.size(axis);
    if (bits > max_count || tensor_.data() == nullptr || !is_aligned()) check_closely(*this);
    return *this;
  }
  bool is_aligned() const { return (address_of(tensor_) & (size_of(tensor_.dtype()) - 1)) == 0; }

  // These take a copy, so that a check that holds need not keep the name in memory.
  [[noreturn, gnu::cold]] static void fail_on_shape(Argument self, std::string_view axes,
                                                    Sizes sizes, bool broadcasts);
  [[noreturn, gnu::cold]] static void fail_on_dtype(Argument self,
                                                    std::initializer_list<Dtype> dtypes);
  [[gnu::cold]] static void check_needs_no_stride(Argument self);
  [[gnu::cold]] static void check_closely(Argument self);

  std::string_view name_;
  const Tensor& tensor_;
};

/// Checks that a kernel can write a tensor, which has passed `Argument`'s checks or is left out.
class Output {
 public:
  /// Its own elements must not share memory.
  Output(std::string_view name, const Tensor& tensor);

  const Output& is_apart_from(std::string_view name, const Tensor& other) const;
  /// For a kernel that can work in place.
  const Output& is_or_is_apart_from(std::string_view name, const Tensor& other) const;

 private:
  std::string_view name_;
  const Tensor& tensor_;
  std::span<std::byte> extent_;
};

/// The largest power of two, up to 16, that divides the address of every row. A caller that
/// knows the rank gives it, so that the loop unrolls.
[[nodiscard]] inline int row_alignment(const Tensor& tensor, int rank) {
  std::uintptr_t strides = 0;
  for_each_axis(rank - 1, [&](int axis) {
    if (tensor.size(axis) > 1) strides |= tensor.stride(axis);
  });
  return 1 << std::countr_zero(address_of(tensor) | strides * size_of(tensor.dtype()) | 16U);
}

/// How many elements a kernel moves at once: 16 bytes if all rows and `run` allow it, else one.
[[nodiscard]] int vector_width(Dtype dtype, std::int64_t run,
                               std::initializer_list<const Tensor*> tensors);

/// From [batch, tokens, heads] with or without a last axis, or from a tensor that is left out.
[[nodiscard]] inline kernel::Rows rows_of(const Tensor& tensor) {
  return {tensor.data(), tensor.stride(0), tensor.stride(1), tensor.stride(2), tensor.stride(3)};
}

/// From a matrix, whose rows broadcast if there is only one.
[[nodiscard]] inline kernel::Indices indices_of(const Tensor& matrix) {
  return {matrix.data(), matrix.size(0) == 1 ? 0 : matrix.stride(0), matrix.stride(1),
          matrix.dtype() == Dtype::i64};
}

/// Checks lengths, offsets or page ids.
[[nodiscard, gnu::always_inline]] inline kernel::Integers checked_integers(std::string_view name,
                                                                           const Tensor& tensor,
                                                                           std::string_view axes,
                                                                           Argument::Sizes sizes) {
  Argument(name, tensor)
      .has_shape(axes, sizes)
      .has_dtype({Dtype::i32, Dtype::i64})
      .has_contiguous_rows();
  return {tensor.data(), size_of(tensor.dtype())};
}

/// The tensor with a batch axis of 1 if it is one axis short of `rank`.
[[nodiscard]] inline Tensor batched(const Tensor& tensor, int rank) {
  return tensor && tensor.rank() == rank - 1 ? tensor.unsqueeze(0) : tensor;
}

/// A log-sum-exp, [batch, heads, tokens] or [tokens, heads], as [batch, tokens, heads].
[[nodiscard]] inline Tensor by_token(const Tensor& lse) {
  return lse.rank() == 3 ? lse.transpose(1, 2) : batched(lse, 3);
}

[[nodiscard]] inline kernel::Rows lse_rows(const Tensor& lse) {
  return lse ? rows_of(by_token(lse)) : kernel::Rows{};
}

void check_limits(const Limits& limits);

/// One size from each bucket that sizes up to the product of `factors` can fall in.
[[nodiscard]] std::vector<std::int64_t> buckets_up_to(std::initializer_list<std::int64_t> factors);

inline void require_power_of_two(std::string_view name, int value, int least, int most) {
  require(value >= least && value <= most && std::has_single_bit(static_cast<unsigned>(value)),
          "{} must be a power of two from {} to {}", name, least, most);
}

}  // namespace nereid
