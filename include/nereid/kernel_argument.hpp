// The parameters and arguments of kernels that are not Nereid's own.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <variant>

#include "nereid/tensor.hpp"

namespace nereid {

struct KernelParameter {
  std::string name;
  /// A number: i1, i8, i16, i32, i64, u32, u64, f32 or f64. Or a pointer: "*" alone, or before a
  /// dtype or the name of a constant that is one, as in "*f16" and "*DTYPE".
  std::string type;
  /// What the kernel assumes of an integer or an address. Each launch checks it.
  int multiple_of = 1;

  bool operator==(const KernelParameter&) const = default;
};

/// A launch converts it to its parameter's type. A tensor is passed as its address.
class KernelArgument {
 public:
  using Value = std::variant<Tensor, const void*, std::int64_t, double>;

  KernelArgument(const Tensor& tensor) : value_(tensor) {}
  KernelArgument(const void* address) : value_(address) {}
  KernelArgument(std::integral auto integer) : value_(static_cast<std::int64_t>(integer)) {}
  KernelArgument(std::floating_point auto number) : value_(static_cast<double>(number)) {}

  [[nodiscard]] const Value& value() const { return value_; }

 private:
  Value value_;
};

/// A kernel sees a number as a `constexpr int`, and a dtype as a type.
struct KernelConstant {
  const char* name;
  std::variant<std::int64_t, Dtype> value;
};

}  // namespace nereid
