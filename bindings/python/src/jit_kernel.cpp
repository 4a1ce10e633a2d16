// A kernel with one list of parameters: one in CUDA C++, or one of Triton's folders.
#include <algorithm>
#include <deque>
#include <optional>

#include "autotune/config.hpp"
#include "autotune/operation.hpp"
#include "bindings/python/src/kernel.hpp"
#include "bindings/python/src/kernel_definition.hpp"
#include "support/fail.hpp"

namespace nereid::python {
namespace {

ParameterNames names_of(const KernelDefinition& definition) {
  std::vector<std::string> names;
  std::ranges::transform(definition.parameters, std::back_inserter(names), &KernelParameter::name);
  return {definition.name, std::move(names)};
}

class FixedKernel final : public Kernel {
 public:
  FixedKernel(nb::handle definition, nb::handle runtime)
      : Kernel(runtime), kernel_(definition), names_(names_of(this->definition())) {}

  nb::object serve(const Request& request) override {
    KernelArguments arguments;
    std::pmr::vector<KernelConstant> constants(&arguments.arena);
    std::optional<Config> config;
    names_.bind(request.given, arguments.slots, [&](nb::handle name, nb::handle value) {
      Keyword& keyword = keyword_for(name);
      if (!keyword.is_setting) {
        constants.emplace_back(keyword.text, keyword.constant(value));
        return;
      }
      const char* text = keyword.text.text;
      autotune::set(config ? *config : config.emplace(), text,
                    convert<int>(text, integer_in(value)));
    });
    const bool is_tritons = definition().triton_folder != nullptr;
    for (std::size_t index = 0; index < names_.size(); ++index) {
      if (!arguments.slots[index]) names_.fail_on_parameter(index, "needs a value for");
      const bool is_written = std::ranges::count(kernel_.operation().written(), index,
                                                 &autotune::WrittenParameter::index) != 0;
      arguments.add(arguments.read(names_.text(index), arguments.slots[index], is_written),
                    definition().parameters[index], is_tritons);
    }
    return kernel_.perform(request,
                           {.operation = kernel_.operation(),
                            .constants = constants,
                            .config = config ? &*config : nullptr},
                           arguments, names_, runtime());
  }

 private:
  /// One that names no parameter, and so gives a constant or a part of the config.
  struct Keyword {
    nb::object name;
    Literal text;
    bool is_setting;
    nb::object last_dtype_object{};  // Reading a dtype takes longer than a launch.
    Dtype last_dtype{};

    Constant constant(nb::handle value) {
      if (value.is(last_dtype_object)) return last_dtype;
      const Constant converted = constant_from(text.text, value);
      if (const auto* dtype = std::get_if<Dtype>(&converted)) {
        last_dtype = *dtype;
        last_dtype_object = nb::borrow(value);
      }
      return converted;
    }
  };

  [[nodiscard]] const KernelDefinition& definition() const {
    return kernel_.operation().definition();
  }

  Keyword& keyword_for(nb::handle name) {
    for (Keyword& known : keywords_) {
      if (known.name.is(name) || known.name.equal(name)) return known;
    }
    const auto text = nb::cast<std::string>(name);
    const bool is_setting = kernel_.operation().is_setting(text);
    return keywords_.emplace_back(Keyword{nb::borrow(name), Literal::interned(text), is_setting});
  }

  DefinedKernel kernel_;
  ParameterNames names_;
  std::deque<Keyword> keywords_;
};

/// The grid comes first, so that `kernel[grid]` can be a bound method.
template <Action action>
PyObject* enter(PyObject* self, PyObject* const* arguments, Py_ssize_t count,
                PyObject* keywords) try {
  if (count == 0) throw nb::type_error("the grid is missing");
  const Given given = {{arguments + 1, static_cast<std::size_t>(count - 1)}, keywords};
  return nb::inst_ptr<Kernel>(self)->serve({action, arguments[0], given}).release().ptr();
} catch (const std::exception&) {
  raise_current_exception();
  return nullptr;
}

/// A function of nanobind's own would first copy its arguments into a tuple and a dict.
template <Action action>
nb::object entry(nb::pointer_and_handle<Kernel> self) {
  static PyMethodDef method = {
      "launch", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(&enter<action>)),
      METH_FASTCALL | METH_KEYWORDS, nullptr};
  const nb::object function = nb::steal(PyCFunction_New(&method, self.h.ptr()));
  if (!function) throw nb::python_error();
  return function;
}

}  // namespace

void define_jit_kernel(nb::module_& module) {
  nb::class_<Kernel>(module, "Kernel")
      .def("launcher", entry<Action::launch>)
      .def("warmer", entry<Action::warm_up>)
      .def("tuner", entry<Action::tune>);
  nb::class_<FixedKernel, Kernel>(module, "JitKernel")
      .def(nb::init<nb::handle, nb::handle>(), nb::arg(), nb::arg().none());
}

}  // namespace nereid::python
