// Which workloads a command works on.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "operations/trials/catalog.hpp"
#include "tools/nereid/readers/model/workloads.hpp"

namespace nereid::cli {

/// One workload from flags, or those of a file or a model, or else the command's own.
struct WorkloadChoice {
  Workload shape;
  std::string sequences;
  std::string file;
  std::vector<std::string> prefixes;
  std::string model;
  int tensor_parallel = 1;
  Lengths model_lengths = Lengths::to_tune;
  std::optional<Dtype> cache_dtype;  ///< For the model, if not its own.

  [[nodiscard]] Workload from_flags() const;
};

/// `fallback` names the built-in file to take if the user chose none.
[[nodiscard]] std::vector<Workload> chosen_workloads(const WorkloadChoice& choice,
                                                     std::string_view fallback);

/// Calls `visit` with a trial for each chosen workload. A row of a file that no kernel serves is
/// skipped, with a message. One that fails gets a message too, and makes the result false, but the
/// others still run.
[[nodiscard]] bool for_each_trial(Runtime& runtime, const WorkloadChoice& choice,
                                  std::string_view fallback, bool timed,
                                  const std::function<void(const Workload&, Trial&)>& visit);

}  // namespace nereid::cli
