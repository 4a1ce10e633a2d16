#include "autotune/config.hpp"

#include <algorithm>
#include <array>

#include "support/fail.hpp"

namespace nereid {
namespace autotune {

constexpr std::array<std::pair<const char*, int Config::*>, 4> named_fields = {
    {{"num_warps", &Config::num_warps},
     {"num_stages", &Config::num_stages},
     {"num_ctas", &Config::num_ctas},
     {"maxnreg", &Config::maxnreg}}};

Settings settings_of(const Config& config) {
  Settings settings(config.constants.begin(), config.constants.end());
  for (const auto& [name, field] : named_fields) {
    if (config.*field != 0) settings.emplace_back(name, config.*field);
  }
  return settings;
}

bool is_named_field(std::string_view name) {
  return std::ranges::any_of(named_fields, [&](const auto& field) { return name == field.first; });
}

void set(Config& config, const std::string& name, int value) {
  for (const auto& [field_name, field] : named_fields) {
    if (name == field_name) {
      config.*field = value;
      return;
    }
  }
  config.constants[name] = value;
}

void check_ranges(const Config& config) {
  require(config.num_warps >= 0 && config.num_warps <= 32, "num_warps must be from 1 to 32");
  require(config.num_stages >= 0, "num_stages cannot be {}", config.num_stages);
  require(config.num_ctas >= 0 && config.num_ctas <= 8, "num_ctas must be from 1 to 8");
  require(config.maxnreg == 0 || (config.maxnreg >= 24 && config.maxnreg <= 255),
          "maxnreg must be from 24 to 255");
}

Config overlay(Config base, const Config& changes) {
  for (const auto& [name, value] : changes.constants) {
    if (!base.constants.contains(name)) {
      fail(ErrorCode::invalid_argument, "the kernel has no constant {}; its default config is {}",
           name, to_string(base));
    }
  }
  for (const auto& [name, value] : settings_of(changes)) set(base, name, value);
  return base;
}

}  // namespace autotune

void Config::fail_on_name(std::string_view name) const {
  fail(ErrorCode::invalid_argument, "the config {} has no constant {}", to_string(*this), name);
}

std::string to_string(const Config& config) {
  std::string words;
  for (const auto& [name, value] : autotune::settings_of(config)) {
    words += fmt::format("{}{}={}", words.empty() ? "" : " ", name, value);
  }
  return words;
}

}  // namespace nereid
