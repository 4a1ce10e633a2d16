#pragma once

#include "nereid/rope.hpp"
#include "operations/built_in.hpp"

namespace nereid {

[[nodiscard]] const JitKernel& rope_kernel();
[[nodiscard]] Key key_of(const RopeArgs& args);
/// The shape's constants, then an operation's `own`. `rope_shape_of` reads the shape back.
[[nodiscard]] Key rotary_key(const RopeShape& shape, Key::List own, KernelConstant size);
[[nodiscard]] RopeShape rope_shape_of(const Key& key);
[[nodiscard]] std::vector<Key> reachable_keys(const RopeShape& shape, const Limits& limits);

}  // namespace nereid
