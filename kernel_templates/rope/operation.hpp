#pragma once

#include "kernel_templates/catalog.hpp"
#include "nereid/rope.hpp"

namespace nereid {

[[nodiscard]] const JitKernel& rope_kernel();
[[nodiscard]] Key key_of(const RopeArgs& args);
/// The shape's constants, then an operation's `own`. `rope_shape_of` reads the shape back.
[[nodiscard]] Key rotary_key(const RopeShape& shape, Key::List own, KernelConstant size);
[[nodiscard]] RopeShape rope_shape_of(const Key& key);
[[nodiscard]] std::vector<Key> reachable_keys(const RopeShape& shape, const Limits& limits);

/// Makes the trial for a key.
[[nodiscard]] std::unique_ptr<Trial> rope_trial(Runtime& runtime, const Key& key, Stream stream);
[[nodiscard]] CatalogEntry rope_entry();

}  // namespace nereid
