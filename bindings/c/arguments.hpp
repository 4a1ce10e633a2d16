// Each call's arguments, from C's struct to C++'s. A second parameter is room for what the result
// points to.
#pragma once

#include "bindings/c/convert.hpp"
#include "kernel_templates/merge/params.h"
#include "nereid/append.hpp"
#include "nereid/flash.hpp"
#include "nereid/merge.hpp"
#include "nereid/step.hpp"

namespace nereid::c {

using MergeParts = std::array<AttentionResult, kernel::max_merged_parts>;

[[nodiscard]] RopeArgs args_of(const nereid_rope_args& in);
[[nodiscard]] FlashArgs args_of(const nereid_flash_args& in, FunctionTensors& tensors);
[[nodiscard]] PagedArgs args_of(const nereid_paged_args& in, FunctionTensors& tensors);
[[nodiscard]] AppendArgs args_of(const nereid_append_args& in);
[[nodiscard]] StepArgs args_of(const nereid_step_args& in, FunctionTensors& tensors);
[[nodiscard]] MergeArgs args_of(const nereid_merge_args& in, MergeParts& parts);

}  // namespace nereid::c
