#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "jit/kernel_spec.hpp"

namespace nereid {
struct KernelCall;
}

namespace nereid::autotune {

/// Sizes share a tuning choice up to the next power of two.
[[nodiscard]] constexpr std::int64_t bucket(std::int64_t size) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(size)));
}

/// What a choice of config depends on. Every call makes one, so it allocates nothing.
class Key {
 public:
  struct Field {
    const char* name = nullptr;  ///< A literal, or owned by the operation.
    jit::Constant value;
  };

  /// `shape` is the shape class, which the template gets as constants. `sizes` are run-time values,
  /// which are kept as buckets. An operation always gives the same names, in the same order.
  Key(std::initializer_list<Field> shape, std::initializer_list<Field> sizes)
      : Key(shape, {}, sizes) {}
  /// With the shape in two parts.
  Key(std::initializer_list<Field> shape, std::initializer_list<Field> more,
      std::initializer_list<Field> sizes);
  /// With fields that are known only at run time. The first `shape_count` are the shape, and there
  /// are `max_fields` at most.
  Key(std::span<const Field> fields, std::size_t shape_count);

  static constexpr std::size_t max_fields = 28;

  /// Sources that the kernel takes besides the embedded ones. A field of the shape must stand for
  /// their text, since keys are compared by their fields alone.
  const FileSet* files = nullptr;
  /// Tells apart the operations that are made at run time, whose addresses may be reused.
  std::uint64_t serial = 0;
  /// For an operation that tunes on its caller's own arguments. It lasts as long as the call.
  const KernelCall* call = nullptr;

  [[nodiscard]] std::span<const Field> fields() const { return std::span(fields_).first(count_); }
  [[nodiscard]] std::span<const Field> shape() const { return fields().first(shape_count_); }
  [[nodiscard]] std::span<const Field> sizes() const { return fields().subspan(shape_count_); }

  [[nodiscard]] const jit::Constant& at(std::string_view name) const;
  [[nodiscard]] std::int64_t number(std::string_view name) const {
    return std::get<std::int64_t>(at(name));
  }
  [[nodiscard]] int constant(std::string_view name) const { return static_cast<int>(number(name)); }
  [[nodiscard]] Dtype dtype(std::string_view name) const { return std::get<Dtype>(at(name)); }

  void set_size(std::size_t index, std::int64_t size) {
    fields_[shape_count_ + index].value = bucket(size);
  }
  /// This key, and each that differs from it only in having smaller sizes.
  [[nodiscard]] std::vector<Key> and_all_smaller() const;

  [[nodiscard]] std::size_t hash() const;
  bool operator==(const Key& other) const;

 private:
  std::array<Field, max_fields> fields_;
  std::size_t shape_count_;
  std::size_t count_;
};

/// For example "DTYPE=bf16 HEAD_DIM=128 keys<=4096".
[[nodiscard]] std::string to_string(const Key& key);

}  // namespace nereid::autotune
