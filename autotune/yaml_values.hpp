// The values of record files and search spaces. Each reader throws a `YAML::Exception` that has the
// line. An absent or empty node is an empty map or list.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include "nereid/config.hpp"
#include "nereid/key.hpp"
#include "support/yaml.hpp"

namespace nereid::autotune {

template <class... Values>
void expect(bool holds, const YAML::Node& node, fmt::format_string<const Values&...> format,
            const Values&... values) {
  if (!holds) throw YAML::Exception(node.Mark(), fmt::format(format, values...));
}

/// A map's names and values, in order. A name may be given only once.
[[nodiscard]] std::vector<std::pair<YAML::Node, YAML::Node>> entries_in(const YAML::Node& node);
[[nodiscard]] std::vector<YAML::Node> items_in(const YAML::Node& node);

[[nodiscard]] std::string name_in(const YAML::Node& node);
[[nodiscard]] std::int64_t whole_number_in(const YAML::Node& node);
/// A whole number, where true and false are 1 and 0.
[[nodiscard]] int setting_in(const YAML::Node& node);
/// The same, or a dtype.
[[nodiscard]] Constant constant_in(const YAML::Node& node);
[[nodiscard]] Config config_in(const YAML::Node& node);

}  // namespace nereid::autotune
