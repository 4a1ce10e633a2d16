#include "bindings/python/src/kernel.hpp"

#include <fmt/format.h>

#include "bindings/python/src/kernel_definition.hpp"

namespace nereid::python {
namespace {

Grid grid_from(nb::handle axes) {
  const bool is_sequence = nb::isinstance<nb::tuple>(axes) || nb::isinstance<nb::list>(axes);
  const Py_ssize_t count = is_sequence ? Py_SIZE(axes.ptr()) : 0;
  if (count < 1 || count > 3) {
    throw nb::type_error(
        fmt::format("a grid is a tuple of 1 to 3 ints, not {:.60}", nb::repr(axes).c_str())
            .c_str());
  }
  const auto axis = [&](Py_ssize_t index) {
    return index < count ? convert<std::int64_t>("an axis of the grid",
                                                 PySequence_Fast_GET_ITEM(axes.ptr(), index))
                         : 1;
  };
  return {axis(0), axis(1), axis(2)};
}

}  // namespace

/// The shared one reads the environment, so it is not made before a kernel's first call.
Runtime& Kernel::runtime() {
  if (native_runtime_ == nullptr) native_runtime_ = &runtime_from(runtime_);
  return *native_runtime_;
}

DefinedKernel::DefinedKernel(nb::handle definition)
    : kernel_(definition_from(definition)), settings_of_(definition.attr("settings_of")) {}

nb::object DefinedKernel::perform(const Request& request, autotune::Call call,
                                  KernelArguments& arguments, const ParameterNames& names,
                                  Runtime& runtime) {
  const AllocateScratch allocate = [&](std::size_t bytes) { return arguments.scratch(bytes); };
  const auto grid_for = [&](const Selection& selection) {
    const nb::gil_scoped_acquire alone;
    return grid_from(request.grid(meta_of(selection, arguments.slots, names)));
  };
  call.arguments = arguments.all();
  call.allocate_scratch = &allocate;
  if (PyCallable_Check(request.grid.ptr()) != 0) {
    call.grid_for = std::cref(grid_for);
  } else {
    call.grid = grid_from(request.grid);
  }
  const TensorImporter& tensors = arguments.tensors;
  const Place place =
      tensors.has_tensors() ? tensors.place_for(runtime) : place_from(runtime, nb::none());
  if (request.action == Action::launch) {
    run_at(place, [&](Stream stream) {
      call.launch(runtime, stream);
      wait_if_unordered(tensors, stream);
    });
    return nb::none();
  }
  const Choice choice = run_at(place, [&](Stream stream) {
    return request.action == Action::tune ? call.tune(runtime, stream)
                                          : call.warm_up(runtime, stream);
  });
  const KernelInfo& info = choice.kernel;
  return nb::make_tuple(
      nb::make_tuple(info.name, info.constants, info.key, info.compiled, info.milliseconds),
      settings_of_(dict_of(choice.config)), static_cast<int>(choice.source));
}

nb::dict DefinedKernel::meta_of(const Selection& selection, const ParameterNames::Slots& slots,
                                const ParameterNames& names) {
  auto known = constants_.find(&selection);
  if (known == constants_.end()) {
    nb::dict constants = dict_of(selection.constants());
    constants.update(settings_of_(dict_of(selection.config())));
    known = constants_.emplace(&selection, constants).first;
  }
  auto meta = nb::steal<nb::dict>(PyDict_Copy(known->second.ptr()));
  if (!meta.is_valid()) throw nb::python_error();
  for (std::size_t index = 0; index < slots.size(); ++index) {
    if (slots[index]) meta[names.object(index)] = slots[index];
  }
  return meta;
}

}  // namespace nereid::python
