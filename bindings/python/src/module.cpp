#include "bindings/python/src/arguments.hpp"
#include "bindings/python/src/weights.hpp"

namespace nb = nanobind;

namespace {

void raise_in_python(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const nereid::Error& error) {
    const std::string_view text = error.what();
    const nb::object raised = nb::module_::import_("nereid._errors")
                                  .attr("from_library")(static_cast<int>(error.code()),
                                                        nb::bytes(text.data(), text.size()));
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

}  // namespace

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  // torch's caches hold on to objects past the interpreter's exit.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(raise_in_python);
  module.attr("version") = std::string(nereid::version());
  module.def("is_torch_watching", nereid::python::is_torch_watching);
  module.def("move_versions", nereid::python::move_versions);
  nereid::python::define_objects(module);
  nereid::python::define_jit_kernel(module);
  nereid::python::define_triton_function(module);
  nereid::python::define_weights(module);
  nereid::python::define_operations(module);
}
