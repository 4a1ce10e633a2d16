#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "autotune/argument_trial.hpp"
#include "autotune/config_space.hpp"
#include "autotune/kernel_source.hpp"
#include "jit/kernel_spec.hpp"
#include "nereid/error.hpp"

namespace nereid::autotune {

/// The estimates that are quickest somewhere among the sizes of one key. Calls choose only among
/// these, so a large call has nothing to choose, and `prepare` loads no kernel in vain.
struct Shortlist {
  Shortlist() = default;
  Shortlist(const std::vector<Estimate>& all, const Key& key);

  [[nodiscard]] std::size_t quickest(const Key::ExactSizes& sizes) const;

  std::vector<const Estimate*> estimates;
};

/// What is inside a `JitKernel`: a definition that has passed its checks, and all that follows from
/// it with no device.
class Operation {
 public:
  explicit Operation(KernelDefinition definition);

  [[nodiscard]] const KernelDefinition& definition() const { return definition_; }
  [[nodiscard]] const jit::Signature& signature() const { return signature_; }
  [[nodiscard]] std::span<const WrittenParameter> written() const { return written_; }
  /// For records and messages.
  [[nodiscard]] const std::string& name() const {
    return definition_.record_name.empty() ? definition_.name : definition_.record_name;
  }
  /// Unlike its address, this is never another operation's.
  [[nodiscard]] std::uint64_t serial() const { return serial_; }

  /// For a name that a call gives a value, and that is no parameter's: whether it is a part of the
  /// config, and not a constant of the key. Throws if the kernel has no use for it.
  [[nodiscard]] bool is_setting(const std::string& keyword) const;

  /// Checks the call, and packs its arguments.
  [[nodiscard]] Key key_of(const Call& call, jit::PackedArguments& packed) const;
  /// The key as its record has it.
  [[nodiscard]] Key recorded(const Key& whole) const;

  /// Throws, with the cause, if the config is wrong or does not fit the chip.
  [[nodiscard]] jit::KernelSpec spec(const Key& key, const Config& config, const Chip& chip) const;
  /// The kernels that these keys need, each once.
  [[nodiscard]] std::vector<jit::KernelSpec> distinct_specs(
      std::span<const Key> keys, const Chip& chip,
      const std::function<std::vector<Config>(const Key&)>& configs_for) const;

  [[nodiscard]] bool has_several_configs() const {
    return space_.defaults.size() > 1 || !space_.search.empty() || space_.verified ||
           definition_.perf_model;
  }
  /// With `changes`, it is the default that is most like them, changed.
  [[nodiscard]] Config default_config(const Key& key, const Chip& chip,
                                      const Config& changes = {}) const;
  /// That of every rule, whatever the key and the chip.
  [[nodiscard]] std::vector<Config> default_configs() const;
  /// These two are empty unless it has a `perf_model`. The first is all that may be a default.
  [[nodiscard]] std::vector<Config> modelled_configs(const Key& key, const Chip& chip) const;
  [[nodiscard]] Shortlist shortlist(const Key& key, const Chip& chip) const {
    return {estimates(key, chip), key};
  }
  /// The default, then every config of the search space that fits the chip.
  [[nodiscard]] std::vector<Config> candidates(const Key& key, const Chip& chip) const;
  /// The same, but of the configs that can be trusted not to fault or hang inside a host.
  [[nodiscard]] std::vector<Config> first_use_candidates(const Key& key, const Chip& chip) const;
  /// Whether two keys get the same default, and a list of configs is pruned alike for
  /// them, so that what is fast for one suits the other.
  [[nodiscard]] bool treats_alike(const Key& one, const Key& other, const Chip& chip) const;

 private:
  /// The configs of the rules that hold, or of the `perf_model`, from the most preferred.
  [[nodiscard]] std::vector<Config> preferred(const Key& key, const Chip& chip,
                                              bool is_exact) const;
  [[nodiscard]] const std::vector<Estimate>& estimates(const Key& key, const Chip& chip) const;
  [[nodiscard]] jit::TritonFolder triton_folder(const Config& config,
                                                const Constants& constants) const;
  void check_names() const;
  void check_is_heeded(const Config& config, bool heuristics_set_ctas) const;
  [[nodiscard]] Specialisation specialise(const Key& key, const Config& config,
                                          const Chip& chip) const;
  /// `configs`, then those of the others that fit, each once.
  [[nodiscard]] std::vector<Config> with_fitting(std::vector<Config> configs,
                                                 const std::vector<Config>& others, const Key& key,
                                                 const Chip& chip) const;

  KernelDefinition definition_;
  ConfigSpace space_;
  jit::Signature signature_;
  KernelSource source_;
  std::vector<WrittenParameter> written_;
  std::vector<std::size_t> sizes_;  // The parameters of a call's key.
  std::uint64_t serial_;
  mutable std::mutex mutex_;
  // For each set of constants and each chip. Shortlists point into it.
  mutable std::deque<std::tuple<Key, Chip, std::vector<Estimate>>> estimates_;
};

/// Whether it throws no `Error`.
[[nodiscard]] bool succeeds(const auto& attempt) {
  try {
    std::ignore = attempt();
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace nereid::autotune
