// The state of a run of `nereid tune`, and how its worker reports changes to it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "autotune/tuner.hpp"

namespace nereid::cli {

/// The tuning of one workload.
struct Job {
  enum class Status : std::uint8_t { pending, tuned, recorded, repeated, skipped, failed };

  Status status = Status::pending;
  std::string key{};
  /// For a job that an earlier run has recorded, these are the default's time and the best.
  std::vector<autotune::Candidate> candidates{};
  std::size_t best = 0;
  std::string reason{};  ///< Why it was not tuned.
};

/// What the worker is about to do, which takes the blame if nothing more is heard of it.
struct Report {
  enum class Step : std::uint8_t {
    start,
    compile,    ///< `index` of `count` kernels are done.
    workload,   ///< Workload `index` is now as `job` says.
    candidate,  ///< The same, and the job's candidate `candidate` is next.
    crash,      ///< The last step failed for the reason in `text`, and a new worker must go on.
    give_up,    ///< No worker can go on, for the reason in `text`.
  };

  Step step = Step::start;
  std::size_t index = 0;
  std::size_t count = 0;
  Job job{};
  std::size_t candidate = 0;
  std::string text{};  ///< With `start`, the path of the records.

  [[nodiscard]] std::string to_line() const;
  [[nodiscard]] static Report from_line(const std::string& line);
};

}  // namespace nereid::cli
