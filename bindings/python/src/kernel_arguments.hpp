// The arguments of a user's kernel, from Python's values.
#pragma once

#include <array>
#include <cstddef>
#include <memory_resource>
#include <string>
#include <vector>

#include "bindings/python/src/arguments.hpp"

namespace nereid::python {

/// A value that has been read, before it is known what its parameter wants.
struct KernelValue {
  enum class Kind : std::uint8_t {
    none,
    boolean,
    integer,
    unsigned_integer,  ///< From 2^63 on.
    number,
    tensor,
    descriptor,  ///< Triton's `TensorDescriptor`.
    other,
  };

  nb::handle object;
  Kind kind;
  KernelArgument argument = 0;
  DLDataType dtype{};  ///< These two are an `AnyTensor`'s.
  bool has_stand_in_dtype = false;
};

/// The names of a function's parameters.
class ParameterNames {
 public:
  /// For each parameter, its value in a call, or null.
  using Slots = std::pmr::vector<nb::handle>;

  ParameterNames(std::string kernel, std::vector<std::string> names);

  [[nodiscard]] std::size_t size() const { return names_.size(); }
  [[nodiscard]] const char* text(std::size_t index) const { return names_[index].c_str(); }
  [[nodiscard]] nb::handle object(std::size_t index) const { return objects_[index]; }

  /// Calls `on_other(name, value)` for each keyword that names no parameter.
  void bind(const Given& given, Slots& slots, const auto& on_other) const {
    if (given.positional.size() > size()) fail_on_count(given.positional.size());
    slots.resize(size());
    std::ranges::copy(given.positional, slots.begin());
    if (given.keywords == nullptr) return;
    PyObject* const* values = given.positional.data() + given.positional.size();
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(given.keywords); ++at) {
      const nb::handle name = PyTuple_GET_ITEM(given.keywords, at);
      const std::size_t index = find(name);
      if (index == size()) {
        on_other(name, nb::handle(values[at]));
      } else {
        if (slots[index]) fail_on_parameter(index, "got two values for");
        slots[index] = values[at];
      }
    }
  }
  [[noreturn]] void fail_on_parameter(std::size_t index, std::string_view complaint) const;

 private:
  [[nodiscard]] std::size_t find(nb::handle name) const;
  [[noreturn]] void fail_on_count(std::size_t given) const;

  std::string kernel_;
  std::vector<std::string> names_;
  std::vector<nb::object> objects_;
};

/// Those of one call. A usual one needs no memory but its own.
class KernelArguments {
  std::array<std::byte, 8192> memory_;

 public:
  [[nodiscard]] KernelValue read(const char* name, nb::handle object, bool is_written = false);
  /// Triton's IR has no unsigned types, so there an i64 also takes what only a u64 holds.
  void add(const KernelValue& value, const KernelParameter& parameter, bool is_tritons);

  [[nodiscard]] std::span<const KernelArgument> all() const { return arguments_; }
  /// From the library of the call's first tensor. It lasts as long as this.
  [[nodiscard]] void* scratch(std::size_t bytes);

  std::pmr::monotonic_buffer_resource arena{memory_.data(), memory_.size()};
  ParameterNames::Slots slots{&arena};
  /// As in Triton, a kernel sees memory, and torch's autograd and modes do not see the kernel.
  TensorImporter tensors{Caller::dispatcher};

 private:
  [[nodiscard]] AnyTensor import(const char* name, nb::handle tensor, bool is_written);
  [[nodiscard]] KernelValue read_descriptor(const char* name, nb::handle descriptor);
  void add_other(nb::handle object, const KernelParameter& parameter);

  // In braces, the arena would be taken for an argument.
  std::pmr::vector<KernelArgument> arguments_ = std::pmr::vector<KernelArgument>(&arena);
  nb::handle first_tensor_;
  std::pmr::vector<nb::object> kept_{&arena};
  Tensor scratch_;
};

[[nodiscard]] inline nb::handle interned(const char* name) {
  return PyUnicode_InternFromString(name);
}

/// Of a `TensorDescriptor`.
[[nodiscard]] nb::object block_shape_of(nb::handle descriptor);

}  // namespace nereid::python
