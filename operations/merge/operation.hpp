#pragma once

#include "nereid/merge.hpp"
#include "operations/built_in.hpp"

namespace nereid {

[[nodiscard]] const JitKernel& merge_kernel();
[[nodiscard]] Key key_of(const MergeArgs& args);
[[nodiscard]] std::vector<Key> reachable_keys(const MergeShape& shape, const Limits& limits);

}  // namespace nereid
