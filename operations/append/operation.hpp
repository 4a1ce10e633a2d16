#pragma once

#include "nereid/append.hpp"
#include "operations/built_in.hpp"

namespace nereid {

[[nodiscard]] const JitKernel& append_kernel();
[[nodiscard]] Key key_of(const PagedShape& shape, const AppendArgs& args);
[[nodiscard]] std::vector<Key> append_keys(const PagedShape& shape, const Limits& limits);
[[nodiscard]] std::vector<Key> append_keys(const RotaryAppendShape& shape, const Limits& limits);

}  // namespace nereid
