// What a kernel is specialised on, and what its best config depends on.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "nereid/tensor.hpp"

namespace nereid {

/// A kernel sees a number as a `constexpr int`, and a dtype as a type.
using Constant = std::variant<std::int64_t, Dtype>;
using Constants = std::map<std::string, Constant, std::less<>>;

/// The text of each file that a source includes with `#include "path"`.
using Headers = std::map<std::string, std::string>;

/// A name that lasts, so that a key can keep its address.
struct Literal {
  consteval Literal(const char* literal) : text(literal) {}
  /// For a name that is known only at run time. Each is kept for the life of the process.
  [[nodiscard]] NEREID_API static Literal interned(std::string_view name);

  const char* text;

 private:
  explicit Literal(const std::string& lasting) : text(lasting.c_str()) {}
};

/// A named value, in two words, since every call copies and compares some twenty.
class KernelConstant {
 public:
  KernelConstant() = default;
  KernelConstant(Literal name, Constant value)
      : name_(name.text),
        bits_(std::holds_alternative<Dtype>(value)
                  ? INT64_MIN + static_cast<int>(std::get<Dtype>(value))
                  : std::max(std::get<std::int64_t>(value), least_number)) {}

  [[nodiscard]] std::string_view name() const { return name_; }
  [[nodiscard]] Constant value() const {
    return bits_ < least_number ? Constant(static_cast<Dtype>(bits_ - INT64_MIN)) : bits_;
  }

  bool operator==(const KernelConstant& other) const {
    return bits_ == other.bits_ && (name_ == other.name_ || name() == other.name());
  }

 private:
  friend class Key;
  static constexpr std::int64_t least_number = INT64_MIN + 256;  // Dtypes lie below it.

  const char* name_;
  std::int64_t bits_;
};

/// Calls with equal keys share a kernel and a config. Making one allocates nothing.
class NEREID_API Key {
 public:
  using List = std::initializer_list<KernelConstant>;
  static constexpr std::size_t capacity = 32;

  /// The kernel sees the constants. Only the choice of a config depends on the sizes, which are
  /// rounded up to powers of two.
  Key(std::span<const KernelConstant> constants, std::span<const KernelConstant> sizes)
      : size_count_(sizes.size()), count_(sizes.size()) {
    if (size_count_ > capacity) fail_on_count();
    for (std::size_t index = 0; index < sizes.size(); ++index)
      fields_[index] = rounded_up(sizes[index]);
    for (std::size_t index = 0; index < std::min(sizes.size(), exact_.size()); ++index)
      exact_[index] = sizes[index].bits_;
    add_constants(constants);
  }
  Key(List constants, List sizes) : Key(std::span(constants), std::span(sizes)) {}
  Key() : Key(List{}, List{}) {}

  void add_constants(std::span<const KernelConstant> more) {
    if (more.size() > capacity - count_) fail_on_count();
    KernelConstant* next = fields_.data() + count_;
    count_ += more.size();
    for (const KernelConstant& constant : more) {
      // A load of both at once would stall on the two stores that have just made them.
      next->name_ = constant.name_;
      next++->bits_ = constant.bits_;
    }
  }
  void set_size(std::size_t index, std::int64_t size);

  /// The first three sizes before their rounding. Only a `perf_model` sees them.
  using ExactSizes = std::array<std::int64_t, 3>;
  [[nodiscard]] const ExactSizes& exact_sizes() const { return exact_; }

  [[nodiscard]] std::span<const KernelConstant> sizes() const { return all().first(size_count_); }
  [[nodiscard]] std::span<const KernelConstant> constants() const {
    return all().subspan(size_count_);
  }

  /// A constant or a size. An unknown name, or a value of the other kind, is an error.
  [[nodiscard]] Constant at(std::string_view name) const;
  [[nodiscard]] std::int64_t number(std::string_view name) const;
  [[nodiscard]] int constant(std::string_view name) const { return static_cast<int>(number(name)); }
  [[nodiscard]] Dtype dtype(std::string_view name) const;

  [[nodiscard]] std::size_t hash() const;
  bool operator==(const Key& other) const;

  /// For code that varies by call. They go before the definition's headers. Keys are compared
  /// without them, so one of the constants must stand for their text, as a hash does.
  const Headers* headers = nullptr;

 private:
  // Every call makes a key, so that is inline, where its lists unroll.
  static KernelConstant rounded_up(KernelConstant size) {
    if (size.bits_ < 0 || size.bits_ > std::int64_t{1} << 62) fail_on_size(size);
    size.bits_ = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(size.bits_)));
    return size;
  }
  [[noreturn]] static void fail_on_count();
  [[noreturn]] static void fail_on_size(KernelConstant size);

  [[nodiscard]] std::span<const KernelConstant> all() const { return {fields_.data(), count_}; }

  std::size_t size_count_;
  std::size_t count_;
  ExactSizes exact_{};
  std::array<KernelConstant, capacity> fields_;  // The sizes, then the constants.
};

/// For example "DTYPE=bf16 HEAD_DIM=128 keys<=4096".
[[nodiscard]] NEREID_API std::string to_string(const Key& key);

}  // namespace nereid
