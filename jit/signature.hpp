// Checks the arguments and the grid of a kernel that has a list of parameters.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "nereid/config.hpp"
#include "nereid/kernel_argument.hpp"
#include "nereid/key.hpp"

namespace nereid::jit {

/// The values of one launch, as the driver takes them. It allocates nothing.
class PackedArguments {
 public:
  static constexpr std::size_t capacity = 128;

  PackedArguments() = default;
  PackedArguments(const PackedArguments&) = delete;
  PackedArguments& operator=(const PackedArguments&) = delete;

  /// A narrower parameter reads the low bytes, which come first.
  void add(std::uint64_t bits) {
    values_[count_] = bits;
    add_struct(&values_[count_]);
  }
  void add_struct(const void* value) { pointers_[count_++] = value; }
  [[nodiscard]] const void* const* pointers() const { return pointers_.data(); }

 private:
  std::array<std::uint64_t, capacity> values_;
  std::array<const void*, capacity> pointers_;
  std::size_t count_ = 0;
};

class Signature {
 public:
  /// It leaves room for the two pointers that Triton adds.
  static constexpr std::size_t max_parameters = PackedArguments::capacity - 2;

  struct Type {
    enum class Kind : std::uint8_t { pointer, integer, floating, structure };

    std::string_view name;
    Kind kind;
    int bytes;
    std::int64_t least = INT64_MIN;
    std::int64_t most = INT64_MAX;
  };

  /// Triton's launcher drops the low bits of a bf16 argument.
  enum class Bf16 : std::uint8_t { rounded, truncated };

  Signature(std::string kernel, std::vector<KernelParameter> parameters, Bf16 bf16 = Bf16::rounded);

  [[nodiscard]] const std::vector<KernelParameter>& parameters() const { return parameters_; }
  [[nodiscard]] const Type& type(std::size_t index) const { return types_[index]; }
  /// Throws if there is no such parameter of that kind.
  [[nodiscard]] std::size_t index_of(std::string_view name, Type::Kind kind) const;

  /// Throws, naming the parameter, if an argument does not suit it.
  void pack(std::span<const KernelArgument> arguments, std::span<const KernelConstant> constants,
            PackedArguments& packed) const {
    if (arguments.size() != parameters_.size()) fail_on_count(arguments.size());
    for (std::size_t index = 0; index < arguments.size(); ++index) {
      const KernelArgument::Value& value = arguments[index].value();
      if (types_[index].kind != Type::Kind::structure) {
        packed.add(checked_bits_of(index, value, constants));
        continue;
      }
      const auto* bytes = std::get_if<KernelArgument::Bytes>(&value);
      if (bytes == nullptr || std::ssize(*bytes) != types_[index].bytes) fail_on_struct(index);
      packed.add_struct(bytes->data());
    }
  }

 private:
  [[noreturn, gnu::cold]] void fail_on_count(std::size_t given) const;
  [[noreturn, gnu::cold]] void fail_on_struct(std::size_t index) const;
  [[nodiscard]] std::uint64_t bits_of(std::size_t index, const KernelArgument::Value& value) const;
  [[nodiscard]] std::uint64_t checked_bits_of(std::size_t index, const KernelArgument::Value& value,
                                              std::span<const KernelConstant> constants) const;

  std::string kernel_;
  std::vector<KernelParameter> parameters_;
  std::vector<Type> types_;
  Bf16 bf16_;
};

/// The "f16" of "tensordesc<f16[32,64]>", and empty for any other type. To a `Signature`, such a
/// parameter is a pointer.
[[nodiscard]] std::string_view descriptor_element(std::string_view type);

/// For example "x: *f16:16, n: i32", where x is a multiple of 16.
[[nodiscard]] std::string to_string(const Signature& signature);

[[noreturn, gnu::cold]] void fail_on_grid(const Grid& grid, int cluster_blocks);

/// How many blocks a grid has. Throws if an axis is negative or too long for a GPU.
[[nodiscard]] inline std::int64_t count_blocks(const Grid& grid, int cluster_blocks) {
  if ((grid.x | grid.y | grid.z) < 0 || grid.x > INT32_MAX || grid.x * cluster_blocks > INT32_MAX ||
      (grid.y | grid.z) > UINT16_MAX)
    fail_on_grid(grid, cluster_blocks);
  return grid.x * cluster_blocks * grid.y * grid.z;
}

}  // namespace nereid::jit
