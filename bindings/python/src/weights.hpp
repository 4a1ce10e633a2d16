// Packed weights.
#pragma once

#include "bindings/python/src/arguments.hpp"

namespace nereid::python {

/// From a sequence of its fields.
[[nodiscard]] PackedFormat format_from(nb::handle numbers);

void define_weights(nb::module_& module);

}  // namespace nereid::python
