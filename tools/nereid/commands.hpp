// The subcommands. Each returns the exit status.
#pragma once

#include <string>
#include <vector>

#include "tools/nereid/cache.hpp"
#include "tools/nereid/tune_options.hpp"
#include "tools/nereid/workloads.hpp"

namespace nereid::cli {

constexpr int exit_check_failed = 1;
constexpr int exit_error = 2;
constexpr int exit_interrupted = 130;

struct Options {
  bool json = false;
  WorkloadChoice workloads;
  std::vector<std::string> config;  ///< NAME=VALUE words.
  std::string arch;
  std::string csv;
  TuneOptions tuning;
  CacheOptions cache;

  /// The config that the user has set, if any.
  [[nodiscard]] std::optional<Config> parsed_config() const;
};

int info(const Options& options);
int info_model(const Options& options);
int compile(const Options& options);
int tune(const Options& options);
int bench(const Options& options);
int verify(const Options& options);

}  // namespace nereid::cli
