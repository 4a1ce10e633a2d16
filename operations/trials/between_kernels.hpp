#pragma once

#include "nereid/trial.hpp"

namespace nereid {

/// The microseconds that a call adds to a graph in which an ordinary kernel goes before each, as
/// in an engine. Between launches of itself it would start early, and seem quicker.
[[nodiscard]] double time_between_kernels(Runtime& runtime, Trial& trial, const Config* config);

}  // namespace nereid
