// Allocates through the library that a call's tensors belong to, so that its streams and graphs
// know the memory.
#pragma once

#include "bindings/python/src/dlpack.hpp"

namespace nereid::python {

/// A tensor as Python and as the library see it.
struct Imported {
  nb::handle object;
  Tensor view;
};

/// As `_interop.output_like`, but quicker in the usual case. `gpu` is q's.
[[nodiscard]] nb::object output_like(const Imported& q, const Imported& v, bool heads_first,
                                     int gpu);

}  // namespace nereid::python
