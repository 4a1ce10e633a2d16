#pragma once

#include <algorithm>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "autotune/key.hpp"
#include "autotune/trial.hpp"
#include "jit/chip.hpp"

namespace nereid::autotune {

/// A kernel template, with what the tuner must know of it.
class Operation {
 public:
  /// Completes a spec that already has the key's and the config's constants, and NUM_WARPS and
  /// NUM_STAGES if the config sets them. Throws if the config cannot work.
  using Specialise =
      std::function<void(jit::KernelSpec&, const Key&, const Config&, const jit::Chip&)>;
  /// Makes a call that has this key.
  using MakeTrial = std::function<std::unique_ptr<Trial>(Runtime&, const Key&, Stream)>;

  /// `configs` is YAML. Its `defaults` are tried in order, and the first is taken that fits the
  /// chip and whose `when` (equal to) and `up_to` (at most) hold for the key. Its `search` lists
  /// the values of each setting. If it has a list of configs `verified`, a first use tries only
  /// those and the defaults.
  Operation(std::string name, std::string_view configs, Specialise specialise,
            MakeTrial make_trial);
  /// The configs are the whole search space, and the first that fits is the default.
  Operation(std::string name, std::span<const Config> configs, Specialise specialise,
            MakeTrial make_trial);

  [[nodiscard]] const std::string& name() const { return name_; }

  /// Throws, with the cause, if the config is wrong or does not fit the chip.
  [[nodiscard]] jit::KernelSpec spec(const Key& key, const Config& config,
                                     const jit::Chip& chip) const;
  /// With `changes`, it is the default that is most like them, changed.
  [[nodiscard]] Config default_config(const Key& key, const jit::Chip& chip,
                                      const Config& changes = {}) const;
  /// That of every rule, whatever the key and the chip.
  [[nodiscard]] std::vector<Config> default_configs() const {
    std::vector<Config> configs;
    std::ranges::transform(defaults_, std::back_inserter(configs), &Rule::config);
    return configs;
  }
  /// The default, then every config of the search space that fits the chip.
  [[nodiscard]] std::vector<Config> candidates(const Key& key, const jit::Chip& chip) const;

  /// The same, but of the configs that can be trusted not to fault or hang inside a host.
  [[nodiscard]] std::vector<Config> first_use_candidates(const Key& key,
                                                         const jit::Chip& chip) const;
  /// Whether the defaults treat two keys alike, so that what is fast for one suits the other.
  [[nodiscard]] bool treats_alike(const Key& one, const Key& other) const;
  /// Whether a list of configs is pruned to the same ones for both keys.
  [[nodiscard]] bool prunes_alike(const Key& one, const Key& other, const jit::Chip& chip) const;

  /// The kernels that these keys need, each once.
  [[nodiscard]] std::vector<jit::KernelSpec> distinct_specs(
      std::span<const Key> keys, const jit::Chip& chip,
      const std::function<Config(const Key&)>& config_for) const;

  [[nodiscard]] std::unique_ptr<Trial> trial(Runtime& runtime, const Key& key,
                                             Stream stream) const {
    return make_trial_(runtime, key, stream);
  }

 private:
  struct Rule {
    std::map<std::string, std::string> when;
    std::map<std::string, std::int64_t> up_to;
    Config config;

    [[nodiscard]] bool holds_for(const Key& key) const;
  };

  std::string name_;
  Specialise specialise_;
  MakeTrial make_trial_;
  std::vector<Rule> defaults_;
  std::optional<std::vector<Config>> verified_;
  std::map<std::string, std::vector<int>> search_;
};

}  // namespace nereid::autotune
