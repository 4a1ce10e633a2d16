#pragma once

#include <chrono>
#include <optional>
#include <string_view>

#include "tools/nereid/tune_worker.hpp"

namespace nereid::cli {

/// Tells standard error how far a run is: a line for each workload, and on a terminal one more
/// that keeps changing.
class TuningProgress {
 public:
  explicit TuningProgress(const TuningRun& run);
  TuningProgress(const TuningProgress&) = delete;
  TuningProgress& operator=(const TuningProgress&) = delete;
  ~TuningProgress();

  /// The run has already taken the report in.
  void show(const Report& report);
  void show_end_of(std::size_t job) const;

 private:
  [[nodiscard]] std::string counter() const;
  [[nodiscard]] std::string time_left() const;
  void print(std::string_view line, bool stays) const;

  const TuningRun& run_;
  bool on_terminal_;
  std::optional<Child::Clock::time_point> first_candidate_;
};

}  // namespace nereid::cli
