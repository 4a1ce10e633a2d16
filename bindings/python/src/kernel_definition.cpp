#include "bindings/python/src/kernel_definition.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/tuple.h>

#include "autotune/config.hpp"
#include "support/fail.hpp"

namespace nereid::python {
namespace {

/// What decides a kernel sees the constants, the config and the key's rounded sizes.
nb::dict dict_of(const Meta& meta) {
  Constants named;
  for (const auto fields : {meta.key.constants(), meta.key.sizes()}) {
    for (const KernelConstant& field : fields) named.emplace(field.name(), field.value());
  }
  nb::dict all = python::dict_of(named);
  all.update(python::dict_of(meta.config));
  return all;
}

auto heuristics_from(nb::object constants, nb::object shared_bytes) {
  return [constants = std::move(constants), shared_bytes = std::move(shared_bytes)](
             Specialisation& spec, const Meta& meta) {
    const nb::gil_scoped_acquire alone;
    nb::dict shown = dict_of(meta);
    for (const auto [name, derive] : nb::borrow<nb::dict>(constants)) {
      const auto text = convert<std::string>("a name in heuristics", name);
      const nb::object value = derive(shown);
      spec.constants[text] = constant_from(text.c_str(), value);
      shown[name] = value;
    }
    spec.shared_bytes = convert<std::size_t>(
        "shared_bytes",
        PyCallable_Check(shared_bytes.ptr()) != 0 ? shared_bytes(shown) : shared_bytes);
  };
}

/// A config that Triton cannot compile is dropped like any other, but Ctrl-C goes through.
auto triton_folder_from(nb::object compile) {
  return [compile = std::move(compile)](const Config& config, const Constants& /*constants*/) {
    const nb::gil_scoped_acquire alone;
    try {
      return nb::cast<std::string>(compile(python::dict_of(config)));
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_Exception)) throw;
      fail(ErrorCode::compile_failed, "Triton cannot compile {}: {}", to_string(config),
           nb::str(error.value()).c_str());
    }
  };
}

}  // namespace

nb::dict dict_of(const Config& config) {
  nb::dict settings;
  for (const auto& [name, value] : autotune::settings_of(config)) settings[name.c_str()] = value;
  return settings;
}

nb::dict dict_of(const Constants& constants) {
  nb::dict all;
  for (const auto& [name, value] : constants) {
    const auto* dtype = std::get_if<Dtype>(&value);
    all[name.c_str()] = dtype != nullptr ? nb::cast(std::string(name_of(*dtype)))
                                         : nb::cast(std::get<std::int64_t>(value));
  }
  return all;
}

Constant constant_from(const char* name, nb::handle value) {
  if (PyIndex_Check(value.ptr()) != 0) return convert<std::int64_t>(name, integer_in(value));
  return convert<Dtype>(name, value);
}

KernelDefinition definition_from(nb::handle definition) {
  KernelDefinition made;
  const auto read = [&]<class T>(const char* name, T& member) {
    member = convert<T>(name, definition.attr(name));
  };
  read("name", made.name);
  read("source", made.source);
  read("headers", made.headers);
  read("launch_pdl", made.launch_pdl);
  read("configs_yaml", made.configs_yaml);
  read("record_name", made.record_name);
  read("reset_to_zero", made.reset_to_zero);
  read("restore_value", made.restore_value);
  read("outputs", made.outputs);
  read("tolerance", made.tolerance);
  for (const nb::handle parameter : definition.attr("parameters")) {
    const auto [name, type, multiple_of] =
        convert<std::tuple<std::string, std::string, int>>("a parameter", parameter);
    made.parameters.push_back({name, type, multiple_of});
  }
  for (const nb::handle config : definition.attr("configs"))
    made.configs.push_back(convert<Config>("a config", config));
  for (const std::string& name : convert<std::vector<std::string>>("key", definition.attr("key")))
    made.key.push_back(Literal::interned(name));

  const nb::object heuristics = definition.attr("heuristics");
  const nb::object shared_bytes = definition.attr("shared_bytes");
  if (nb::bool_(heuristics) || nb::bool_(shared_bytes))
    made.heuristics = heuristics_from(heuristics, shared_bytes);
  if (const nb::object prune = definition.attr("prune"); !prune.is_none()) {
    made.prune = [prune](const Meta& meta) {
      const nb::gil_scoped_acquire alone;
      return convert<bool>("prune", prune(dict_of(meta)));
    };
  }
  if (const nb::object compile = definition.attr("triton_folder"); !compile.is_none())
    made.triton_folder = triton_folder_from(compile);
  return made;
}

}  // namespace nereid::python
