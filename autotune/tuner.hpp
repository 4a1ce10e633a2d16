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
};

struct Tuning {
  std::vector<Candidate> candidates;  ///< The first is the shipped default.
  std::size_t best = 0;
};

/// Compiles the candidates in parallel, checks each against float64, and times those that pass.
/// Throws if none does.
[[nodiscard]] Tuning search(const Operation& operation, const Key& key, Trial& trial,
                            jit::Device& device, jit::KernelCache& kernels, Log& log);

}  // namespace nereid::autotune
