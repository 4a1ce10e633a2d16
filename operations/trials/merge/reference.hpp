#pragma once

#include "nereid/merge.hpp"
#include "nereid/trial.hpp"
#include "operations/trials/workspace.hpp"

namespace nereid {

/// Holds the result against float64, with the parts as they are on the device now. The limit is
/// half a unit in the last place of the largest output, plus 1e-6 of it.
[[nodiscard]] Accuracy compare(const Workspace& workspace, const MergeArgs& args);

}  // namespace nereid
