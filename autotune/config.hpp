// A config as a flat list of names and numbers, as YAML and the command line spell it.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "nereid/config.hpp"

namespace nereid::autotune {

using Settings = std::vector<std::pair<std::string, int>>;

[[nodiscard]] Settings settings_of(const Config& config);
/// Such as num_warps.
[[nodiscard]] bool is_named_field(std::string_view name);
/// The named field that a name misses by a slip of the hand, such as num_warp's. Otherwise empty.
[[nodiscard]] std::string_view named_field_near(std::string_view name);
void set(Config& config, const std::string& name, int value);

/// Throws if a named field has a value that no kernel can take.
void check_ranges(const Config& config);
/// Checked, and with the usual `num_warps` if it has none.
[[nodiscard]] Config completed(Config config);

/// `base` with every setting of `changes`. A constant that `base` lacks is an error.
[[nodiscard]] Config overlay(Config base, const Config& changes);

}  // namespace nereid::autotune
