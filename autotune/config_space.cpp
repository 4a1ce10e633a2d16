#include "autotune/config_space.hpp"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <ranges>

#include "autotune/config.hpp"
#include "jit/kernel_spec.hpp"
#include "support/fail.hpp"

namespace nereid::autotune {
namespace {

Config completed(Config config) {
  check_ranges(config);
  if (config.num_warps == 0) config.num_warps = 4;
  return config;
}

/// A misspelt name would otherwise widen a rule, or turn a search off.
void check_names(const YAML::Node& node, std::initializer_list<std::string_view> known) {
  for (const auto& [name, value] : node.as<std::map<std::string, YAML::Node>>()) {
    if (std::ranges::count(known, name) == 0) {
      throw YAML::Exception(node.Mark(),
                            fmt::format("'{}' is none of {}", name, fmt::join(known, ", ")));
    }
  }
}

template <class T>
T read_or_empty(const YAML::Node& node) {
  return node && !node.IsNull() ? node.as<T>() : T{};
}

Config config_of(const YAML::Node& node) {
  Config config;
  for (const auto& [name, value] : read_or_empty<std::map<std::string, int>>(node))
    set(config, name, value);
  return completed(config);
}

double product_in(const Key& key, std::string_view names) {
  double product = 1;
  for (const auto& name : std::views::split(names, std::string_view(" * ")))
    product *= static_cast<double>(key.number(std::string_view(name.begin(), name.end())));
  return product;
}

void read(const YAML::Node& file, ConfigSpace& space) {
  using List = std::vector<YAML::Node>;
  check_names(file, {"defaults", "search", "verified"});
  for (const YAML::Node& node : read_or_empty<List>(file["defaults"])) {
    check_names(node, {"when", "up_to", "strict", "config"});
    space.defaults.push_back({read_or_empty<decltype(ConfigSpace::Rule::when)>(node["when"]),
                              read_or_empty<decltype(ConfigSpace::Rule::up_to)>(node["up_to"]),
                              config_of(node["config"]), read_or_empty<bool>(node["strict"])});
  }
  if (file["verified"]) {
    std::ranges::transform(read_or_empty<List>(file["verified"]),
                           std::back_inserter(space.verified.emplace()), config_of);
  }
  space.search = read_or_empty<decltype(space.search)>(file["search"]);
}

}  // namespace

ConfigSpace::ConfigSpace(const KernelDefinition& definition) {
  const std::string& name = definition.name;
  const std::vector<Config>& configs = definition.configs;
  for (const Config& config : configs) {
    for (const auto& [constant, value] : config.constants) {
      require(!is_named_field(constant), "{}: {} is a field of Config, not one of its constants",
              name, constant);
    }
    require(std::ranges::equal(std::views::keys(config.constants),
                               std::views::keys(configs[0].constants)),
            "{}: every config must set the same constants, but one is {} and another {}", name,
            to_string(configs[0]), to_string(config));
    defaults.push_back({{}, {}, completed(config)});
  }
  require(configs.empty() || !definition.perf_model,
          "{} can have configs or a perf_model, but not both", name);
  if (definition.configs_yaml.empty()) {
    if (configs.empty() && !definition.perf_model) defaults.push_back({{}, {}, completed({})});
    return;
  }
  require(configs.empty(), "{} can have configs or configs_yaml, but not both", name);
  try {
    read(YAML::Load(definition.configs_yaml), *this);
  } catch (const YAML::Exception& error) {
    fail(ErrorCode::invalid_argument, "{}: configs_yaml, line {}: {}", name,
         std::max(error.mark.line, 0) + 1, error.msg);
  }
  require(defaults.empty() == (definition.perf_model != nullptr),
          "{}: configs_yaml must have defaults, unless there is a perf_model", name);
  for (const std::string& setting : std::views::keys(search)) {
    const auto sets = [&](const Rule& rule) { return rule.config.constants.contains(setting); };
    require(is_named_field(setting) || defaults.empty() || std::ranges::any_of(defaults, sets),
            "{}: configs_yaml searches {}, which no default sets", name, setting);
    require(!search[setting].empty(), "{}: configs_yaml has no values to search for {}", name,
            setting);
  }
}

bool ConfigSpace::Rule::holds_for(const Key& key) const {
  const auto equal = [&](const auto& rule) {
    return jit::to_string(key.at(rule.first)) == rule.second;
  };
  const auto within = [&](const auto& rule) {
    return product_in(key, rule.first) <= static_cast<double>(rule.second);
  };
  return std::ranges::all_of(when, equal) && std::ranges::all_of(up_to, within);
}

}  // namespace nereid::autotune
