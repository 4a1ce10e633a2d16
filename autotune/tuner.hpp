#pragma once

#include <string>
#include <vector>

#include "autotune/operation.hpp"
#include "jit/kernel_cache.hpp"

namespace nereid::autotune {

/// The median microseconds per launch, over replays of a graph of `count` launches.
[[nodiscard]] double time_launches(jit::Device& device, std::size_t count,
                                   const std::function<void(std::size_t, Stream)>& launch);

/// The same, with one launch for each of the trial's copies.
[[nodiscard]] double time_trial(jit::Device& device, Trial& trial, const Config* config);

struct Candidate {
  Config config;
  double microseconds = 0;
  std::string dropped{};  ///< Why, or empty.

  [[nodiscard]] bool is_tried() const { return microseconds > 0 || !dropped.empty(); }
};

struct Tuning {
  std::vector<Candidate> candidates;  ///< The first is the shipped default.
  std::size_t best = 0;
};

struct Search {
  /// The first is the shipped default. One that has been tried keeps its result.
  std::vector<Candidate> candidates;
  /// Called around all work on a candidate, so that another process can tell whom to blame.
  std::function<void(std::size_t)> before = [](std::size_t) {};
  std::function<void(std::size_t, const Candidate&)> after = [](std::size_t, const Candidate&) {};
  bool first_use = false;
};

[[nodiscard]] std::vector<Candidate> untried(const std::vector<Config>& configs);

/// Loads a kernel, and gives why that failed, or nothing. A missing compiler is thrown.
[[nodiscard]] std::string build_failure(jit::KernelCache& kernels, const jit::KernelSpec& spec);

/// Checks each candidate against float64, and times those that pass. Throws if none does, or if
/// one costs the device its context.
[[nodiscard]] Tuning search(const Operation& operation, Trial& trial, Search plan,
                            jit::Device& device, jit::KernelCache& kernels, Log& log);

}  // namespace nereid::autotune
