#pragma once

#include "kernel_templates/catalog.hpp"
#include "nereid/merge.hpp"

namespace nereid {

[[nodiscard]] const JitKernel& merge_kernel();
[[nodiscard]] Key key_of(const MergeArgs& args);
[[nodiscard]] std::vector<Key> reachable_keys(const MergeShape& shape, const Limits& limits);

/// Makes the trial for a key.
[[nodiscard]] std::unique_ptr<Trial> merge_trial(Runtime& runtime, const Key& key, Stream stream);
[[nodiscard]] CatalogEntry merge_entry();

}  // namespace nereid
