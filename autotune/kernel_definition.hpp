#pragma once

#include "nereid/jit_kernel.hpp"

namespace nereid::autotune {

/// The field of a user's key that stands for the source and the configs.
constexpr const char* fingerprint_field = "FINGERPRINT";

/// The definition with its defaults filled in. Throws if it is incomplete or contradicts itself.
[[nodiscard]] KernelDefinition completed(KernelDefinition definition);

}  // namespace nereid::autotune
