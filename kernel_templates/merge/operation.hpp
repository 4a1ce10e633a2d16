#pragma once

#include "kernel_templates/catalog.hpp"
#include "nereid/merge.hpp"

namespace nereid {

[[nodiscard]] const autotune::Operation& merge_operation();
[[nodiscard]] autotune::Key key_of(const MergeArgs& args);
[[nodiscard]] std::vector<autotune::Key> reachable_keys(const MergeShape& shape,
                                                        const Limits& limits);

/// Makes the trial for a key.
[[nodiscard]] std::unique_ptr<autotune::Trial> merge_trial(Runtime& runtime,
                                                           const autotune::Key& key, Stream stream);
[[nodiscard]] CatalogEntry merge_entry();

}  // namespace nereid
