#include "autotune/operation.hpp"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <optional>

#include "autotune/config.hpp"
#include "support/fail.hpp"

namespace nereid::autotune {
namespace {

Config config_of(const YAML::Node& node) {
  Config config;
  for (const auto& setting : node) set(config, setting.first.Scalar(), setting.second.as<int>());
  return config;
}

/// `usual`, then the other configs that fit, each once.
std::vector<Config> fitting(const Operation& operation, const Key& key, const jit::Chip& chip,
                            const Config& usual, const std::vector<Config>& others) {
  const auto fits = [&](const Config& config) {
    try {
      std::ignore = operation.spec(key, config, chip);
      return true;
    } catch (const Error&) {
      return false;
    }
  };
  std::vector<Config> configs = {usual};
  for (const Config& config : others) {
    if (std::ranges::count(configs, config) == 0 && fits(config)) configs.push_back(config);
  }
  return configs;
}

}  // namespace

Operation::Operation(std::string name, std::string_view configs, Specialise specialise,
                     MakeTrial make_trial)
    : name_(std::move(name)),
      specialise_(std::move(specialise)),
      make_trial_(std::move(make_trial)) {
  const YAML::Node file = YAML::Load(std::string(configs));
  for (const YAML::Node& node : file["defaults"]) {
    Rule& rule = defaults_.emplace_back();
    rule.when = node["when"].as<decltype(rule.when)>(rule.when);
    rule.up_to = node["up_to"].as<decltype(rule.up_to)>(rule.up_to);
    rule.config = config_of(node["config"]);
  }
  if (file["verified"]) {
    std::vector<Config>& verified = verified_.emplace();
    for (const YAML::Node& node : file["verified"]) verified.push_back(config_of(node));
  }
  search_ = file["search"].as<decltype(search_)>();
}

Operation::Operation(std::string name, std::span<const Config> configs, Specialise specialise,
                     MakeTrial make_trial)
    : name_(std::move(name)),
      specialise_(std::move(specialise)),
      make_trial_(std::move(make_trial)) {
  for (const Config& config : configs) defaults_.emplace_back().config = config;
}

bool Operation::Rule::holds_for(const Key& key) const {
  const auto equal = [&](const auto& rule) {
    return jit::to_string(key.at(rule.first)) == rule.second;
  };
  const auto within = [&](const auto& rule) { return key.number(rule.first) <= rule.second; };
  return std::ranges::all_of(when, equal) && std::ranges::all_of(up_to, within);
}

jit::KernelSpec Operation::spec(const Key& key, const Config& config, const jit::Chip& chip) const {
  jit::KernelSpec spec{.name = "nereid_" + name_, .path = ""};
  try {
    check_ranges(config);
    for (const auto& [name, value] : key.shape()) spec.constants[name] = value;
    for (const auto& [name, value] : config.constants) spec.constants[name] = value;
    if (config.num_warps != 0) spec.constants["NUM_WARPS"] = config.num_warps;
    if (config.num_stages != 0) spec.constants["NUM_STAGES"] = config.num_stages;
    spec.threads = 32 * config.num_warps;
    spec.max_registers = config.maxnreg;
    spec.files = key.files;
    specialise_(spec, key, config, chip);
    require(config.num_ctas == 0 || config.num_ctas == spec.cluster_blocks,
            "it does not use clusters, so num_ctas can only be 1");
    require(spec.shared_bytes <= chip.shared_bytes,
            "it needs {} bytes of shared memory, and a block can have {}; use smaller tiles or "
            "fewer stages",
            spec.shared_bytes, chip.shared_bytes);
  } catch (const Error& error) {
    fail(error.code(), "{} cannot run with {} on {}: {}", name_, to_string(config), chip.arch(),
         error.what());
  }
  return spec;
}

Config Operation::default_config(const Key& key, const jit::Chip& chip,
                                 const Config& changes) const {
  const auto is_asked_for = [&](const Rule& rule) {
    return rule.config == changes && rule.holds_for(key);
  };
  if (changes != Config{} && std::ranges::any_of(defaults_, is_asked_for)) return changes;

  std::string last_refusal = fmt::format("{} has no default config for {}", name_, to_string(key));
  const Settings wanted = settings_of(changes);
  std::optional<Config> best;
  std::ptrdiff_t most_alike = -1;
  for (const Rule& rule : defaults_) {
    if (!rule.holds_for(key)) continue;
    const std::ptrdiff_t alike = std::ranges::count_if(
        settings_of(rule.config),
        [&](const auto& setting) { return std::ranges::count(wanted, setting) != 0; });
    if (alike <= most_alike) continue;
    try {
      const Config changed = overlay(rule.config, changes);
      std::ignore = spec(key, changed, chip);
      if (alike == std::ssize(wanted)) return changed;
      best = changed;
      most_alike = alike;
    } catch (const Error& error) {
      last_refusal = error.what();
    }
  }
  if (best) return *best;
  // `spec` will say what is wrong with the changes.
  if (!wanted.empty()) return overlay(default_config(key, chip), changes);
  throw Error(ErrorCode::unsupported, last_refusal);
}

std::vector<jit::KernelSpec> Operation::distinct_specs(
    std::span<const Key> keys, const jit::Chip& chip,
    const std::function<Config(const Key&)>& config_for) const {
  std::vector<jit::KernelSpec> specs;
  for (const Key& key : keys) {
    jit::KernelSpec next = spec(key, config_for(key), chip);
    if (std::ranges::count(specs, next) == 0) specs.push_back(std::move(next));
  }
  return specs;
}

std::vector<Config> Operation::candidates(const Key& key, const jit::Chip& chip) const {
  const Config usual = default_config(key, chip);
  std::vector<Config> space = search_.empty() ? default_configs() : std::vector{usual};
  for (const auto& [name, values] : search_) {
    std::vector<Config> wider;
    for (Config config : space) {
      for (const int value : values) {
        set(config, name, value);
        wider.push_back(config);
      }
    }
    space = std::move(wider);
  }
  return fitting(*this, key, chip, usual, space);
}

std::vector<Config> Operation::first_use_candidates(const Key& key, const jit::Chip& chip) const {
  if (!verified_) return candidates(key, chip);
  std::vector<Config> configs = *verified_;
  for (Rule rule : defaults_) {
    rule.up_to.clear();
    if (rule.holds_for(key)) configs.push_back(rule.config);
  }
  return fitting(*this, key, chip, default_config(key, chip), configs);
}

bool Operation::prunes_alike(const Key& one, const Key& other, const jit::Chip& chip) const {
  const auto kept = [&](const Key& key) {
    return fitting(*this, key, chip, {}, default_configs());
  };
  return !search_.empty() || kept(one) == kept(other);
}

bool Operation::treats_alike(const Key& one, const Key& other) const {
  const auto first_rule = [&](const Key& key) {
    return std::ranges::find_if(defaults_, [&](const Rule& rule) { return rule.holds_for(key); });
  };
  return first_rule(one) == first_rule(other);
}

}  // namespace nereid::autotune
