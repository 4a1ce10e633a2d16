// For the kernels that have one config.
#pragma once

#include <string>
#include <string_view>

#include "nereid/jit_kernel.hpp"

namespace nereid {

/// Including the template keeps its own file and lines in errors and debuggers.
[[nodiscard]] std::string source_of(std::string_view path, std::string_view name);

/// Loads the kernel, so that even its first launch is warm.
void load(const JitKernel& kernel, Runtime& runtime, const Key& key, Stream stream);

}  // namespace nereid
