#pragma once

#include "kernel_templates/catalog.hpp"
#include "nereid/flash.hpp"

namespace nereid {

[[nodiscard]] const JitKernel& flash_kernel();
[[nodiscard]] Key key_of(Runtime& runtime, const FlashArgs& args, Stream stream);
[[nodiscard]] std::vector<Key> reachable_keys(const FlashShape& shape, const Limits& limits);

/// Makes the trial for a key.
[[nodiscard]] std::unique_ptr<Trial> flash_trial(Runtime& runtime, const Key& key, Stream stream);
[[nodiscard]] CatalogEntry flash_entry();

/// Whether its kernel can share a tile's keys among a cluster. It takes a config or a selection.
[[nodiscard]] bool splits_keys(const auto& config) { return config["SPLITS_KEYS"] != 0; }

}  // namespace nereid
