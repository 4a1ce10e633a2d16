// Contexts that have only a part of their GPU: green ones, and those that MPS limits.
#pragma once

#include "jit/driver.hpp"

namespace nereid::jit {

/// As a context of the usual kind. It is null if the stream is in no green context.
[[nodiscard]] CUcontext green_context_of(CUstream stream);

/// How many of its device's multiprocessors the current context has.
[[nodiscard]] int multiprocessors_in_context(int in_device);

}  // namespace nereid::jit
