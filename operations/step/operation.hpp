// The kernel that attends in a step. If it only decodes, it also writes the tokens.
#pragma once

#include "kernel_templates/step/params.h"
#include "nereid/jit_kernel.hpp"
#include "operations/append/operation.hpp"

namespace nereid {

using StepParams = kernel::StepParams<kernel::max_rope_pairs>;

/// It has the configs and the records of paged attention.
[[nodiscard]] const JitKernel& step_kernel();

/// Makes a key of paged attention into one of that kernel, if that can take these tokens.
[[nodiscard]] bool add_tokens(Key& key, const TokenClass& tokens, int vector);

}  // namespace nereid
