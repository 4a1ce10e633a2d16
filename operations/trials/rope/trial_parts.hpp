// What the trials of rope and append share.
#pragma once

#include "nereid/rope.hpp"
#include "operations/trials/workspace.hpp"

namespace nereid {

/// A call of this shape, with all but its heads and its config.
[[nodiscard]] RopeArgs make_angles(Workspace& workspace, const RopeShape& shape,
                                   std::int64_t tokens);

}  // namespace nereid
