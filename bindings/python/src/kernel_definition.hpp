#pragma once

#include "bindings/python/src/arguments.hpp"

namespace nereid::python {

/// From a `Definition` of _kernel.py. Its functions take the GIL, but it must be held to copy or
/// destroy them.
[[nodiscard]] KernelDefinition definition_from(nb::handle definition);

[[nodiscard]] nb::dict dict_of(const Config& config);
/// A dtype becomes its name.
[[nodiscard]] nb::dict dict_of(const Constants& constants);

/// A bool as its int, and anything else as it is.
[[nodiscard]] inline nb::object integer_in(nb::handle value) {
  if (!nb::isinstance<nb::bool_>(value)) return nb::borrow(value);
  return nb::int_(value.is(Py_True) ? 1 : 0);
}

/// An int, a bool or a dtype.
[[nodiscard]] Constant constant_from(const char* name, nb::handle value);

}  // namespace nereid::python
