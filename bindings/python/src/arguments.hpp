// Turns Python's values into the library's, with errors that name the argument.
#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <span>
#include <utility>

#include "bindings/python/src/outputs.hpp"
#include "jit/driver.hpp"
#include "nereid/nereid.hpp"

namespace nereid::python {

[[noreturn]] void fail_on_type(const char* name, nb::handle object);

template <class T>
[[nodiscard]] T convert(const char* name, nb::handle object) {
  T value{};
  if (!nb::try_cast(object, value)) fail_on_type(name, object);
  return value;
}

/// As Python's `if` sees it.
template <>
[[nodiscard]] inline bool convert(const char* /*name*/, nb::handle object) {
  return !object.is(Py_False) && (object.is(Py_True) || static_cast<bool>(nb::bool_(object)));
}

template <>
[[nodiscard]] Dtype convert(const char* name, nb::handle object);

/// From `nereid.Runtime` or one of its like, or null from None.
template <class T>
[[nodiscard]] T* native(const char* name, nb::handle wrapper) {
  static const nb::handle attribute = PyUnicode_InternFromString("_native");
  if (wrapper.is_none()) return nullptr;
  const nb::object held = nb::getattr(wrapper, attribute, nb::none());
  if (!nb::isinstance<T>(held)) fail_on_type(name, wrapper);
  return nb::inst_ptr<T>(held);
}

/// None stands for the one that the process shares.
[[nodiscard]] Runtime& runtime_from(nb::handle wrapper);

/// Reads a call's arguments in the order of its schema in _torch_ops.py. They must outlive it,
/// and what it gives may point into them.
class Arguments {
 public:
  using Items = std::span<PyObject* const>;

  explicit Arguments(Items items) : unread_(items) {}
  explicit Arguments(const nb::tuple& tuple) : unread_(items_of(tuple)) {}

  [[nodiscard]] nb::handle next() {
    if (unread_.empty()) throw nb::type_error("too few arguments");
    return std::exchange(unread_, unread_.subspan(1)).front();
  }
  /// Unless the next is None, it is a named tuple, whose fields `read` reads.
  template <class Read>
  void group(const char* name, std::size_t fields, Read read) {
    const nb::handle tuple = next();
    if (tuple.is_none()) return;
    if (!nb::isinstance<nb::tuple>(tuple) || items_of(tuple).size() != fields)
      fail_on_type(name, tuple);
    const Items rest = std::exchange(unread_, items_of(tuple));
    read();
    unread_ = rest;
  }
  template <class T>
  [[nodiscard]] T value(const char* name) {
    return convert<T>(name, next());
  }
  template <class T>
  [[nodiscard]] std::optional<T> optional(const char* name) {
    const nb::handle object = next();
    return object.is_none() ? std::nullopt : std::optional(convert<T>(name, object));
  }
  [[nodiscard]] Tensor input(const char* name) {
    return tensors.import(name, next(), Access::read);
  }
  [[nodiscard]] Tensor output(const char* name) {
    return tensors.import(name, next(), Access::write);
  }
  [[nodiscard]] Imported imported(const char* name, Access access = Access::read);
  /// Reads `out`, and makes it if it is None.
  [[nodiscard]] Tensor result(const Imported& q, const Imported& v, bool heads_first = false);
  [[nodiscard]] Tensor new_result(const Imported& q, const Imported& v, bool heads_first);
  [[nodiscard]] const nb::object& result() const { return result_; }
  [[nodiscard]] std::vector<Tensor> inputs(const char* name);
  [[nodiscard]] const Config* config();
  [[nodiscard]] Scoring scoring();
  [[nodiscard]] Scales scales();

  TensorImporter tensors;

 private:
  static Items items_of(nb::handle tuple) {
    return {PySequence_Fast_ITEMS(tuple.ptr()), static_cast<std::size_t>(Py_SIZE(tuple.ptr()))};
  }

  Items unread_;
  nb::object result_;
  Config config_;
  std::vector<Tensor> function_tensors_;
};

/// Calls `work(stream)` on the place's GPU. It may compile or wait, so other threads run meanwhile.
template <class Work>
auto run_at(const Place& place, Work work) {
  const nb::gil_scoped_release others_run;
  std::optional<jit::ContextScope> scope;
  if (place.gpu != no_gpu && place.stream == nullptr)
    scope.emplace(jit::primary_context(place.gpu));
  return work(place.stream);
}

void define_operations(nb::module_& module);
void define_objects(nb::module_& module);

}  // namespace nereid::python
