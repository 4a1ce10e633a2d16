#include "bindings/python/src/torch_call.hpp"

#include <nanobind/stl/array.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <optional>

namespace nereid::python {
namespace {

// _torch/fast_path.py has these names, and explains them.
struct Internals {
  std::size_t impl_offset;
  std::size_t keys_offset;
  std::uint64_t plain_keys;
  bool (*is_key_included)(std::uint16_t key);
  bool (*requires_grad)(const void* impl);
};

struct Torch {
  std::array<std::uint16_t, 4> watching_keys{};
  nb::handle has_function_mode;
  nb::handle has_only_device_modes;
  nb::handle forward_ad_names;
  nb::handle is_grad_enabled;
  nb::handle increment_versions;
  nb::handle is_plain_type;
  std::optional<Internals> internals;
};

std::optional<Internals> internals_from(nb::handle found) {
  if (found.is_none()) return std::nullopt;
  Internals internals = {};
  const auto read = [&]<class T>(const char* name, T& member) {
    member = std::bit_cast<T>(nb::cast<std::uint64_t>(found.attr(name)));
  };
  read("impl_offset", internals.impl_offset);
  read("keys_offset", internals.keys_offset);
  read("plain_keys", internals.plain_keys);
  read("is_key_included", internals.is_key_included);
  read("requires_grad", internals.requires_grad);
  return internals;
}

[[gnu::cold]] Torch load_torch() {
  const nb::module_ names = nb::module_::import_("nereid._torch.fast_path");
  const auto kept = [&](const char* name) { return nb::getattr(names, name).release(); };
  return {.watching_keys = nb::cast<std::array<std::uint16_t, 4>>(names.attr("watching_keys")),
          .has_function_mode = kept("has_function_mode"),
          .has_only_device_modes = kept("has_only_device_modes"),
          .forward_ad_names = kept("forward_ad_names"),
          .is_grad_enabled = kept("is_grad_enabled"),
          .increment_versions = kept("increment_versions"),
          .is_plain_type = kept("is_plain_type"),
          .internals = internals_from(kept("internals"))};
}

/// Loading calls Python, which may wait for the GIL, so it cannot be a static initialiser.
const Torch& torch() {
  static Torch known;
  if (!known.is_plain_type) known = load_torch();
  return known;
}

bool ask(nb::handle question) {
  const nb::object answer = nb::steal(PyObject_CallNoArgs(question.ptr()));
  if (!answer) throw nb::python_error();
  return answer.is(Py_True);
}

bool is_in_dual_level() {
  static const nb::handle name = PyUnicode_InternFromString("_current_level");
  PyObject* level = PyDict_GetItemWithError(torch().forward_ad_names.ptr(), name.ptr());
  return level == nullptr || PyLong_AsLong(level) >= 0;
}

template <class T>
T read_at(const void* object, std::size_t offset) {
  T value{};
  std::memcpy(static_cast<void*>(&value), static_cast<const std::byte*>(object) + offset,
              sizeof value);
  return value;
}

}  // namespace

bool is_torch_watching() {
  const Torch& known = torch();
  return !known.internals ||
         std::ranges::any_of(known.watching_keys, known.internals->is_key_included) ||
         is_in_dual_level() || (ask(known.has_function_mode) && !ask(known.has_only_device_modes));
}

bool is_plain_torch_type(nb::handle type) { return nb::cast<bool>(torch().is_plain_type(type)); }

void move_versions(const nb::tuple& tensors) {
  if (!nb::steal(PyObject_CallOneArg(torch().increment_versions.ptr(), tensors.ptr())))
    throw nb::python_error();
}

void TorchCall::require_plain(nb::handle tensor) {
  const std::optional<Internals>& internals = torch().internals;
  if (!internals || (!has_asked_ && is_torch_watching())) throw NeedsDispatcher();
  has_asked_ = true;
  const auto* impl = read_at<const void*>(tensor.ptr(), internals->impl_offset);
  if ((read_at<std::uint64_t>(impl, internals->keys_offset) & ~internals->plain_keys) != 0 ||
      (internals->requires_grad(impl) && ask(torch().is_grad_enabled)))
    throw NeedsDispatcher();
}

void TorchCall::finish() const {
  if (written_count_ == 0) return;
  const auto tensors = nb::steal<nb::tuple>(PyTuple_New(static_cast<Py_ssize_t>(written_count_)));
  if (!tensors) throw nb::python_error();
  for (std::size_t index = 0; index < written_count_; ++index)
    PyTuple_SET_ITEM(tensors.ptr(), index, written_[index].inc_ref().ptr());
  move_versions(tensors);
}

}  // namespace nereid::python
