#pragma once

#include "kernel_templates/catalog.hpp"
#include "nereid/rope.hpp"

namespace nereid {

[[nodiscard]] const autotune::Operation& rope_operation();
[[nodiscard]] autotune::Key key_of(const RopeArgs& args);
/// The shape's constants, then an operation's `own`. `rope_shape_of` reads the shape back.
[[nodiscard]] autotune::Key rotary_key(const RopeShape& shape,
                                       std::initializer_list<autotune::Key::Field> own,
                                       autotune::Key::Field size);
[[nodiscard]] RopeShape rope_shape_of(const autotune::Key& key);
[[nodiscard]] std::vector<autotune::Key> reachable_keys(const RopeShape& shape,
                                                        const Limits& limits);

/// Makes the trial for a key.
[[nodiscard]] std::unique_ptr<autotune::Trial> rope_trial(Runtime& runtime,
                                                          const autotune::Key& key, Stream stream);
[[nodiscard]] CatalogEntry rope_entry();

}  // namespace nereid
