#pragma once

#include "nereid/paged.hpp"
#include "operations/trials/attention/reference.hpp"

namespace nereid {

/// From the inputs as they are on the device now.
[[nodiscard]] AttentionReference reference_for(
    const Workspace& workspace, const PagedArgs& args,
    const AttentionReference::HostFunction& function = {});

/// Holds the outputs, as they are on the device now, against the reference.
[[nodiscard]] Accuracy compare(const Workspace& workspace, const PagedArgs& args,
                               const AttentionReference& reference);

}  // namespace nereid
