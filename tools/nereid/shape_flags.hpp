// The flags that describe one workload.
#pragma once

#include <CLI/CLI.hpp>

#include "operations/trials/workload.hpp"

namespace nereid::cli {

/// Adds the operation, which it returns, and the flags of its shape. Parsing then fills `shape`,
/// and refuses a flag that does not apply to the operation.
CLI::Option* add_shape_flags(CLI::App& command, Workload& shape);

}  // namespace nereid::cli
