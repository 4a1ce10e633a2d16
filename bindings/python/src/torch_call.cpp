#include "bindings/python/src/torch_call.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace nereid::python {
namespace {

/// The names of _torch/fast_path.py, which explains them.
struct Torch {
  std::array<nb::handle, 3> activity_probes;
  nb::handle has_function_mode;
  nb::handle has_only_device_modes;
  nb::handle forward_ad_names;
  nb::handle is_grad_enabled;
  nb::handle increment_versions;
  nb::handle is_plain_type;
  const PyGetSetDef* requires_grad = nullptr;
  std::size_t impl_offset = 0;
  std::size_t keys_offset = 0;
  std::uint64_t plain_keys = 0;
};

[[gnu::cold]] Torch load_torch() {
  const nb::module_ names = nb::module_::import_("nereid._torch.fast_path");
  const auto kept = [&](const char* name) { return nb::getattr(names, name).release(); };
  const nb::handle probes = kept("activity_probes");
  const nb::handle layout = kept("key_layout");
  return {.activity_probes = {probes[0], probes[1], probes[2]},
          .has_function_mode = kept("has_function_mode"),
          .has_only_device_modes = kept("has_only_device_modes"),
          .forward_ad_names = kept("forward_ad_names"),
          .is_grad_enabled = kept("is_grad_enabled"),
          .increment_versions = kept("increment_versions"),
          .is_plain_type = kept("is_plain_type"),
          .requires_grad =
              reinterpret_cast<PyGetSetDescrObject*>(kept("requires_grad").ptr())->d_getset,
          .impl_offset = nb::cast<std::size_t>(layout.attr("impl_offset")),
          .keys_offset = nb::cast<std::size_t>(layout.attr("keys_offset")),
          .plain_keys = nb::cast<std::uint64_t>(layout.attr("plain_keys"))};
}

/// Loading calls Python, which may wait for the GIL, so it cannot be a static initialiser.
const Torch& torch() {
  static Torch known;
  if (known.requires_grad == nullptr) known = load_torch();
  return known;
}

/// Takes over a new reference to a bool or an int.
bool is_true(PyObject* result) {
  const nb::object owned = nb::steal(result);
  if (!owned) throw nb::python_error();
  return !owned.is(Py_False) && PyObject_IsTrue(result) != 0;
}

bool ask(nb::handle question) { return is_true(PyObject_CallNoArgs(question.ptr())); }

bool is_in_dual_level() {
  static const nb::handle name = PyUnicode_InternFromString("_current_level");
  return PyLong_AsLong(PyDict_GetItem(torch().forward_ad_names.ptr(), name.ptr())) >= 0;
}

template <class T>
T read_at(const void* object, std::size_t offset) {
  T value{};
  std::memcpy(static_cast<void*>(&value), static_cast<const std::byte*>(object) + offset,
              sizeof value);
  return value;
}

bool has_plain_keys(nb::handle tensor) {
  const Torch& known = torch();
  const auto* impl = read_at<const void*>(tensor.ptr(), known.impl_offset);
  return (read_at<std::uint64_t>(impl, known.keys_offset) & ~known.plain_keys) == 0;
}

}  // namespace

bool is_torch_watching() {
  const Torch& known = torch();
  return std::ranges::any_of(known.activity_probes, ask) || is_in_dual_level() ||
         (ask(known.has_function_mode) && !ask(known.has_only_device_modes));
}

bool is_plain_torch_type(nb::handle type) { return nb::cast<bool>(torch().is_plain_type(type)); }

void move_versions(const nb::tuple& tensors) {
  if (!nb::steal(PyObject_CallOneArg(torch().increment_versions.ptr(), tensors.ptr())))
    throw nb::python_error();
}

void TorchCall::require_plain(nb::handle tensor) {
  if (!has_asked_) {
    if (is_torch_watching()) throw NeedsDispatcher();
    has_asked_ = true;
    is_grad_enabled_ = ask(torch().is_grad_enabled);
  }
  if (!has_plain_keys(tensor)) throw NeedsDispatcher();
}

void TorchCall::require_no_gradient(nb::handle tensor) const {
  if (!is_grad_enabled_) return;
  const PyGetSetDef& flag = *torch().requires_grad;
  if (is_true(flag.get(tensor.ptr(), flag.closure))) throw NeedsDispatcher();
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
