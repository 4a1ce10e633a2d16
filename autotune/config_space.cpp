#include "autotune/config_space.hpp"

#include <algorithm>
#include <locale>
#include <ranges>

#include "autotune/config.hpp"
#include "autotune/yaml_values.hpp"
#include "support/fail.hpp"
#include "support/text.hpp"

namespace nereid::autotune {
namespace {

/// A misspelt name would otherwise widen a rule, or turn a search off.
void check_names(const YAML::Node& node, std::initializer_list<std::string_view> known) {
  for (const auto& [name, value] : entries_in(node)) {
    expect(std::ranges::count(known, name.Scalar()) != 0, name, "'{}' is none of {}", name.Scalar(),
           fmt::to_string(fmt::join(known, ", ")));
  }
}

/// What `num_warp` was meant to be. It would otherwise be a new constant that nothing reads.
std::string_view field_meant_by(const std::string& setting, const KernelDefinition& definition) {
  const std::string_view field = named_field_near(setting);
  if (field.empty()) return {};
  const auto uses = [&](std::string_view text) {
    const auto continues_word = [&](std::size_t at) {
      return at < text.size() &&
             (std::isalnum(text[at], std::locale::classic()) || text[at] == '_');
    };
    for (auto at = text.find(setting); at != std::string::npos; at = text.find(setting, at + 1)) {
      if (!continues_word(at - 1) && !continues_word(at + setting.size())) return true;
    }
    return false;
  };
  const bool is_used =
      uses(definition.source) || std::ranges::any_of(std::views::values(definition.headers), uses);
  return is_used ? "" : field;
}

void check_spelling(const YAML::Node& settings, const KernelDefinition& definition) {
  for (const auto& [name, value] : entries_in(settings)) {
    const std::string_view meant = field_meant_by(name.Scalar(), definition);
    expect(meant.empty(), name, "the source has no constant {}; write {}", name.Scalar(), meant);
  }
}

Config config_of(const YAML::Node& node, const KernelDefinition& definition) {
  check_spelling(node, definition);
  try {
    return completed(config_in(node));
  } catch (const Error& error) {
    throw YAML::Exception(node.Mark(), error.what());
  }
}

double product_in(const Key& key, std::string_view names) {
  double product = 1;
  for (const auto& name : std::views::split(names, '*'))
    product *= static_cast<double>(key.number(trimmed({name.begin(), name.end()})));
  return product;
}

ConfigSpace::Rule rule_of(const YAML::Node& node, const KernelDefinition& definition) {
  check_names(node, {"when", "up_to", "strict", "config"});
  ConfigSpace::Rule rule{{}, {}, config_of(node["config"], definition)};
  for (const auto& [name, value] : entries_in(node["when"]))
    rule.when[name_in(name)] = constant_in(value);
  for (const auto& [name, value] : entries_in(node["up_to"]))
    rule.up_to[name_in(name)] = whole_number_in(value);
  const YAML::Node strict = node["strict"];
  rule.strict = strict && !strict.IsNull() && strict.as<bool>();
  return rule;
}

void read(const KernelDefinition& definition, ConfigSpace& space) {
  const YAML::Node file = parse_yaml(definition.configs_yaml);
  check_names(file, {"defaults", "search", "verified"});
  for (const YAML::Node& node : items_in(file["defaults"]))
    space.defaults.push_back(rule_of(node, definition));
  if (file["verified"]) {
    std::vector<Config>& verified = space.verified.emplace();
    for (const YAML::Node& node : items_in(file["verified"]))
      verified.push_back(config_of(node, definition));
  }
  check_spelling(file["search"], definition);
  for (const auto& [name, values] : entries_in(file["search"])) {
    std::ranges::transform(items_in(values), std::back_inserter(space.search[name_in(name)]),
                           setting_in);
  }
}

}  // namespace

ConfigSpace::ConfigSpace(const KernelDefinition& definition) {
  const std::string& name = definition.name;
  const std::vector<Config>& configs = definition.configs;
  for (const Config& config : configs) {
    for (const auto& [constant, value] : config.constants) {
      require(!is_named_field(constant), "{}: {} is a field of Config, not one of its constants",
              name, constant);
      const std::string_view meant = field_meant_by(constant, definition);
      require(meant.empty(), "{}: the source has no constant {}; set Config::{}", name, constant,
              meant);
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
    read(definition, *this);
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
  const auto equal = [&](const auto& rule) { return key.at(rule.first) == rule.second; };
  const auto within = [&](const auto& rule) {
    return product_in(key, rule.first) <= static_cast<double>(rule.second);
  };
  return std::ranges::all_of(when, equal) && std::ranges::all_of(up_to, within);
}

}  // namespace nereid::autotune
