#pragma once

#include "autotune/trial.hpp"
#include "kernel_templates/trial/workspace.hpp"
#include "nereid/append.hpp"

namespace nereid {

/// Counts, as faults, the elements of the new tokens that are not in their slots.
[[nodiscard]] autotune::Accuracy compare(const Workspace& workspace, const AppendArgs& args);

}  // namespace nereid
