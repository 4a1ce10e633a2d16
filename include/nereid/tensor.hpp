#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>

#include "nereid/export.h"

namespace nereid {

enum class Dtype : std::uint8_t { f16, bf16, f32, i32, i64, e4m3, i8, boolean };

[[nodiscard]] NEREID_API std::string_view name_of(Dtype dtype);

namespace detail {
NEREID_HIDDEN inline constexpr std::array<std::uint8_t, 8> dtype_bytes = {2, 2, 4, 4, 8, 1, 1, 1};
static_assert(dtype_bytes.size() == static_cast<unsigned>(Dtype::boolean) + 1);
}  // namespace detail

[[nodiscard]] constexpr int size_of(Dtype dtype) {
  return detail::dtype_bytes[static_cast<unsigned>(dtype) % detail::dtype_bytes.size()];
}

/// A strided view of device memory (host memory in the interpreter). It owns nothing.
/// A default-constructed tensor has rank 0, and stands for an argument that is left out.
class NEREID_API Tensor {
 public:
  static constexpr int max_rank = 5;

  Tensor() = default;

  /// Strides count elements. With none given, the view is dense and row-major.
  Tensor(const void* data, Dtype dtype, std::span<const std::int64_t> shape,
         std::span<const std::int64_t> strides = {});
  Tensor(const void* data, Dtype dtype, std::initializer_list<std::int64_t> shape,
         std::initializer_list<std::int64_t> strides = {})
      : Tensor(data, dtype, std::span(shape), std::span(strides)) {}

  [[nodiscard]] void* data() const { return data_; }
  [[nodiscard]] Dtype dtype() const { return dtype_; }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] std::int64_t size(int axis) const { return shape_[axis]; }
  [[nodiscard]] std::int64_t stride(int axis) const { return strides_[axis]; }
  [[nodiscard]] std::span<const std::int64_t> shape() const {
    return std::span(shape_).first(rank_);
  }
  [[nodiscard]] std::span<const std::int64_t> strides() const {
    return std::span(strides_).first(rank_);
  }
  [[nodiscard]] std::int64_t elements() const {
    std::int64_t count = rank_ == 0 ? 0 : 1;
    for (int axis = 0; axis < max_rank; ++axis) count *= axis < rank_ ? shape_[axis] : 1;
    return count;
  }
  explicit operator bool() const { return rank_ != 0; }

  /// Indices `begin` to `end - 1` of an axis.
  [[nodiscard]] Tensor slice(int axis, std::int64_t begin, std::int64_t end) const;
  /// One index of an axis, which the result no longer has.
  [[nodiscard]] Tensor select(int axis, std::int64_t index) const;
  /// The same elements, with a new axis of size 1 at `axis`.
  [[nodiscard]] Tensor unsqueeze(int axis) const {
    if (rank_ == 0 || rank_ == max_rank) fail_to_add_axis(rank_);
    check_axis(axis, rank_ + 1);
    return rearranged(rank_ + 1, [=](const Axes& from, int to, std::int64_t filler) {
      if (to == axis) return filler;
      return from[to < axis ? to : to - 1];
    });
  }
  [[nodiscard]] Tensor transpose(int first, int second) const {
    check_axis(first, rank_);
    check_axis(second, rank_);
    return rearranged(rank_, [=](const Axes& from, int to, std::int64_t /*filler*/) {
      if (to == first) return from[second];
      return from[to == second ? first : to];
    });
  }

 private:
  using Axes = std::array<std::int64_t, max_rank>;

  // Calls rearrange their tensors, so that is inline, where it folds into a few loads.
  [[nodiscard]] Tensor rearranged(int rank, const auto& pick) const {
    Tensor result;
    result.data_ = data_;
    result.dtype_ = dtype_;
    result.rank_ = rank;
    for (int to = 0; to < max_rank; ++to) {
      result.shape_[to] = pick(shape_, to, 1);
      result.strides_[to] = pick(strides_, to, 0);
    }
    return result;
  }
  static void check_axis(int axis, int axes) {
    if (axis < 0 || axis >= axes) fail_on_axis(axis, axes);
  }
  [[noreturn]] static void fail_on_axis(int axis, int axes);
  [[noreturn]] static void fail_to_add_axis(int axes);

  void* data_ = nullptr;
  Dtype dtype_ = Dtype::f16;
  int rank_ = 0;
  Axes shape_{};
  Axes strides_{};
};

}  // namespace nereid
