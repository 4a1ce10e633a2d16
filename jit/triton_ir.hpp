// A kernel's parameters, from Triton's IR. Its JSON has none, and its cubin has neither their names
// nor what was assumed of their values.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "nereid/kernel_argument.hpp"

namespace nereid::jit {

/// It gives nothing if the IR does not declare the kernel. A tensor descriptor has a type such as
/// "tensordesc<f16[32,64]>", and is followed by its sizes and strides.
[[nodiscard]] std::optional<std::vector<KernelParameter>> declared_parameters(
    std::string_view ir, std::string_view kernel);

}  // namespace nereid::jit
