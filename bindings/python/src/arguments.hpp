// Converts Python's values into the library's, with errors that name the argument.
#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <cstring>
#include <span>
#include <string_view>
#include <type_traits>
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
  if (object.is_none()) return false;
  return !object.is(Py_False) && (object.is(Py_True) || static_cast<bool>(nb::bool_(object)));
}

template <>
[[nodiscard]] Dtype convert(const char* name, nb::handle object);
template <>
[[nodiscard]] Config convert(const char* name, nb::handle object);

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

/// A call's arguments, as Python's vectorcall protocol passes them.
struct Given {
  std::span<PyObject* const> positional;
  PyObject* keywords = nullptr;  ///< A tuple of names, whose values follow the positional ones.
  Caller caller = Caller::user;
};

/// Reads a call's arguments: the positional ones in order, then the keywords by name. One that is
/// left out reads as None. They must outlive it, and what it gives may point into them.
class Arguments {
 public:
  explicit Arguments(const Given& given);

  [[nodiscard, gnu::always_inline]] nb::handle next(std::string_view name) {
    if (unread_.empty()) return keyword(name);
    return std::exchange(unread_, unread_.subspan(1)).front();
  }
  /// Inline, a literal name is compared as a word or two.
  [[nodiscard, gnu::always_inline]] nb::handle keyword(std::string_view name) {
    for (std::uint64_t rest = unread_keywords_; rest != 0; rest &= rest - 1) {
      const int index = std::countr_zero(rest);
      PyObject* given = keywords_[index];
      if (std::cmp_equal(PyUnicode_GET_LENGTH(given), name.size()) &&
          std::memcmp(PyUnicode_DATA(given), name.data(), name.size()) == 0) {
        unread_keywords_ &= ~(std::uint64_t{1} << index);
        return keyword_values_[index];
      }
    }
    return Py_None;
  }
  void require_all_read() const;

  /// Unless it is None, the argument is a named tuple, whose fields `read` reads.
  template <class Read>
  [[gnu::always_inline]] void group(const char* name, std::size_t fields, Read read) {
    const nb::handle tuple = next(name);
    if (tuple.is_none()) return;
    if (!nb::isinstance<nb::tuple>(tuple) || items_of(tuple).size() != fields)
      fail_on_type(name, tuple);
    const Items rest = std::exchange(unread_, items_of(tuple));
    read();
    unread_ = rest;
  }
  template <class T>
  [[nodiscard, gnu::always_inline]] T value(const char* name) {
    return converted<T>(name, next(name));
  }
  template <class T>
  [[nodiscard, gnu::always_inline]] std::optional<T> optional(const char* name) {
    const nb::handle object = next(name);
    return object.is_none() ? std::nullopt : std::optional(converted<T>(name, object));
  }
  [[nodiscard, gnu::always_inline]] Tensor input(const char* name) {
    return tensors.import(name, next(name), Access::read);
  }
  [[nodiscard, gnu::always_inline]] Tensor output(const char* name) {
    return tensors.import(name, next(name), Access::write);
  }
  [[nodiscard]] Imported imported(const char* name, Access access = Access::read);
  /// Reads `out`, and makes it if it is None.
  [[nodiscard]] Tensor result(const Imported& q, const Imported& v, bool heads_first = false);
  [[nodiscard]] const nb::object& result() const { return result_; }
  [[nodiscard]] std::vector<Tensor> inputs(const char* name, nb::handle list);
  [[nodiscard]] const Config* config();
  [[nodiscard]] Scoring scoring();
  [[nodiscard]] Scales scales();

  TensorImporter tensors;

 private:
  using Items = std::span<PyObject* const>;

  template <class T>
  [[nodiscard]] T converted(const char* name, nb::handle object) {
    // A tensor converts to a number, which would drop its gradient.
    if (std::is_same_v<T, double> && PyFloat_Check(object.ptr()) == 0) tensors.ask_torch(object);
    return convert<T>(name, object);
  }
  static Items items_of(nb::handle tuple) {
    return {PySequence_Fast_ITEMS(tuple.ptr()), static_cast<std::size_t>(Py_SIZE(tuple.ptr()))};
  }

  Items unread_;
  Items keywords_;
  PyObject* const* keyword_values_;
  std::uint64_t unread_keywords_ = 0;  ///< A bit for each.
  nb::object result_;
  Config config_;
  std::vector<Tensor> function_tensors_;
};

/// The ordinal of the current context's GPU.
[[nodiscard]] int current_gpu();

/// Where a call with no tensors goes. Unless torch chooses the GPU, it is the stream's.
[[nodiscard]] Place place_from(const Runtime& runtime, nb::handle stream);

/// Whether the thread's current context is one of this GPU: its primary one, or a green one, say.
[[nodiscard]] inline bool has_context_on(int gpu) {
  CUcontext current = nullptr;
  jit::driver().cuCtxGetCurrent(&current);
  return current == jit::primary_context(gpu) || (current != nullptr && current_gpu() == gpu);
}

/// Calls `work(stream)` on the place's GPU. It may compile or wait, so other threads run meanwhile.
template <class Work>
auto run_at(const Place& place, Work work) {
  const nb::gil_scoped_release others_run;
  std::optional<jit::ContextScope> scope;
  if (place.gpu != no_gpu && place.stream == nullptr && !has_context_on(place.gpu))
    scope.emplace(jit::primary_context(place.gpu));
  return work(place.stream);
}

/// A library whose stream is not known would not wait for the call.
inline void wait_if_unordered(const TensorImporter& tensors, Stream stream) {
  if (tensors.has_unknown_stream() && tensors.gpu() != no_gpu)
    jit::check(jit::driver().cuStreamSynchronize(stream), "wait for the call");
}

/// Inside a handler, it has nanobind convert the exception into Python's.
inline void raise_current_exception() {
  Py_XDECREF(PyObject_CallNoArgs(nb::cpp_function([] { throw; }).ptr()));
}

void define_operations(nb::module_& module);
void define_objects(nb::module_& module);
void define_jit_kernel(nb::module_& module);
void define_triton_function(nb::module_& module);

}  // namespace nereid::python
