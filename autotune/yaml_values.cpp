#include "autotune/yaml_values.hpp"

#include <algorithm>
#include <set>

#include "autotune/config.hpp"
#include "support/dtype.hpp"
#include "support/text.hpp"

namespace nereid::autotune {

std::vector<std::pair<YAML::Node, YAML::Node>> entries_in(const YAML::Node& node) {
  if (!node || node.IsNull()) return {};
  expect(node.IsMap(), node, "this is not a map, such as {{NAME: 1}}");
  std::vector<std::pair<YAML::Node, YAML::Node>> entries;
  // yaml-cpp takes a name that is given twice, and then one of the two values would be lost.
  std::set<std::string> names;
  for (const auto& entry : node) {
    const std::string name = entry.first.Scalar();
    expect(names.insert(name).second, entry.first, "'{}' is given twice", name);
    entries.emplace_back(entry.first, entry.second);
  }
  return entries;
}

std::vector<YAML::Node> items_in(const YAML::Node& node) {
  if (!node || node.IsNull()) return {};
  expect(node.IsSequence(), node, "this is not a list, such as [1, 2]");
  return node.as<std::vector<YAML::Node>>();
}

// yaml-cpp would write other bytes than it had read, unless they were valid UTF-8.
std::string name_in(const YAML::Node& node) {
  const auto is_printable = [](char letter) { return letter >= ' ' && letter <= '~'; };
  expect(std::ranges::all_of(node.Scalar(), is_printable), node,
         "a name has a letter that is not printable ASCII");
  expect(node.Scalar() != "<<", node, "merge keys (<<) are not read; write the values out");
  return node.Scalar();
}

// yaml-cpp's own conversion follows the locale, and takes 064 for octal.
std::int64_t whole_number_in(const YAML::Node& node) {
  if (const auto value = parse_whole_number(node.Scalar())) return *value;
  throw YAML::Exception(node.Mark(), fmt::format("'{}' is not a whole number", node.Scalar()));
}

int setting_in(const YAML::Node& node) {
  const auto setting = parse_setting(node.Scalar());
  const std::int64_t value = setting ? *setting : whole_number_in(node);
  expect(std::in_range<int>(value), node, "{} is more than an int holds", value);
  return static_cast<int>(value);
}

Constant constant_in(const YAML::Node& node) {
  const std::string& text = node.Scalar();
  if (const auto number = parse_setting(text)) return *number;
  if (const auto dtype = find_dtype(text)) return *dtype;
  throw YAML::Exception(node.Mark(),
                        fmt::format("'{}' is neither a whole number nor a dtype", text));
}

Config config_in(const YAML::Node& node) {
  Config config;
  for (const auto& [name, value] : entries_in(node)) {
    const std::string setting = name_in(name);
    set(config, setting, setting_in(value));
  }
  return config;
}

}  // namespace nereid::autotune
