#pragma once

#include "nereid/append.hpp"
#include "nereid/trial.hpp"
#include "operations/trials/workspace.hpp"

namespace nereid {

/// Counts, as faults, the elements in the new tokens' slots that differ from float64. A turned
/// element has the room that `RopeReference` gives it, before it is quantised; the others have
/// none. q is `RopeReference`'s to check.
[[nodiscard]] Accuracy compare(const Workspace& workspace, const AppendArgs& args);

}  // namespace nereid
