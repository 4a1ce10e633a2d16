#include "autotune/config.hpp"

#include <algorithm>
#include <array>
#include <ranges>

#include "support/fail.hpp"
#include "support/text.hpp"

namespace nereid {
namespace autotune {

constexpr std::array<std::pair<const char*, int Config::*>, 4> named_fields = {
    {{"num_warps", &Config::num_warps},
     {"num_stages", &Config::num_stages},
     {"num_ctas", &Config::num_ctas},
     {"maxnreg", &Config::maxnreg}}};

namespace {

/// By at most one letter that is added, left out or changed, or by two that are swapped.
bool differ_by_a_slip(std::string_view one, std::string_view other) {
  for (; !one.empty() && other.starts_with(one.front()); one.remove_prefix(1))
    other.remove_prefix(1);
  for (; !one.empty() && other.ends_with(one.back()); one.remove_suffix(1)) other.remove_suffix(1);
  return (one.size() <= 1 && other.size() <= 1) ||
         (one.size() == 2 && std::ranges::equal(std::views::reverse(one), other));
}

}  // namespace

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

std::string_view named_field_near(std::string_view name) {
  if (is_named_field(name)) return {};
  const auto letters_of = [](std::string_view word) {
    std::string letters(word);
    std::erase_if(letters, [](char letter) { return letter == '_' || letter == '-'; });
    return letters;
  };
  // Capitals are for constants, and only `heuristics` may read one such as STAGES.
  if (name.find_first_of("abcdefghijklmnopqrstuvwxyz") == std::string_view::npos) return {};
  const std::string typed = ascii_lower_case(letters_of(name));
  for (const auto& [field, member] : named_fields) {
    const std::string right = letters_of(field);
    if ("num" + typed == right || differ_by_a_slip(typed, right)) return field;
  }
  return {};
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

Config completed(Config config) {
  check_ranges(config);
  if (config.num_warps == 0) config.num_warps = 4;
  return config;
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
