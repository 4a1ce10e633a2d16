// The parameters and arguments of a `JitKernel` or a `TritonKernel`.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <type_traits>
#include <variant>

#include "nereid/tensor.hpp"

namespace nereid {

struct KernelParameter {
  std::string name;
  /// A number: i1, i8, i16, i32, i64, u32, u64, f16, bf16, f32 or f64. Or a pointer: "*" alone, or
  /// before a dtype or the name of a constant that is one, as in "*f16" and "*DTYPE". Or a
  /// `struct_type`. Triton's kernels also have tensor descriptors, as in "tensordesc<f16[32,64]>".
  std::string type;
  /// What the kernel assumes of an integer or an address. Each launch checks it.
  int multiple_of = 1;

  bool operator==(const KernelParameter&) const = default;
};

/// The type of a parameter that is a struct, such as "struct[24]".
template <class Struct>
[[nodiscard]] std::string struct_type() {
  return "struct[" + std::to_string(sizeof(Struct)) + "]";
}

/// How one of Triton's tensor descriptors loads its tensor.
struct DescriptorOptions {
  bool pads_with_nan = false;  ///< Outside the tensor, in place of zeros.
  bool rounds_to_tf32 = false;
};

/// A launch converts it to its parameter's type. A tensor is passed as its address.
class KernelArgument {
 public:
  using Bytes = std::span<const std::byte>;
  using Value = std::variant<Tensor, const void*, std::int64_t, double, Bytes>;

  KernelArgument(const Tensor& tensor) : value_(tensor) {}
  KernelArgument(const Tensor& tensor, DescriptorOptions options)
      : value_(tensor), descriptor_options_(options) {}
  KernelArgument(const void* address) : value_(address) {}
  KernelArgument(std::integral auto integer) : value_(static_cast<std::int64_t>(integer)) {}
  KernelArgument(std::floating_point auto number) : value_(static_cast<double>(number)) {}
  explicit KernelArgument(Bytes of_struct) : value_(of_struct) {}

  [[nodiscard]] const Value& value() const { return value_; }
  [[nodiscard]] DescriptorOptions descriptor_options() const { return descriptor_options_; }

 private:
  Value value_;
  DescriptorOptions descriptor_options_;
};

/// Gives device memory that lasts until the launch has ended, and that no other launch is using.
using AllocateScratch = std::function<void*(std::size_t bytes)>;

/// A struct as an argument. It is copied at the launch, so it must last until then.
template <class Struct>
  requires std::is_trivially_copyable_v<Struct>
[[nodiscard]] KernelArgument by_value(const Struct& value) {
  return KernelArgument(KernelArgument::Bytes(std::as_bytes(std::span(&value, 1))));
}
template <class Struct>
void by_value(const Struct&&) = delete;

}  // namespace nereid
