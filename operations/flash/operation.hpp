#pragma once

#include "nereid/flash.hpp"
#include "operations/built_in.hpp"

namespace nereid {

[[nodiscard]] const JitKernel& flash_kernel();
[[nodiscard]] Key key_of(const FlashArgs& args);
[[nodiscard]] std::vector<Key> reachable_keys(const FlashShape& shape, const Limits& limits);

/// Whether its kernel can share a tile's keys among a cluster. It takes a config or a selection.
[[nodiscard]] bool splits_keys(const auto& config) { return config["SPLITS_KEYS"] != 0; }

}  // namespace nereid
