// The side of `nereid tune` that uses the GPU, in a process that a candidate may kill.
#pragma once

#include <memory>
#include <vector>

#include "operations/trials/workload.hpp"
#include "tools/nereid/tune_child.hpp"
#include "tools/nereid/tune_job.hpp"

namespace nereid::cli {

struct TuningRun {
  std::vector<Workload> workloads;
  bool retune = false;
  std::vector<Job> jobs = std::vector<Job>(workloads.size());
  /// Every job has its key and its candidates.
  bool planned = false;
};

/// Takes the run from where it is to its end, and sends a `Report` before each step.
void work_on(TuningRun run, const Child::Send& send);

/// It has a file to itself, so that the tests can link a pretended GPU in its place.
[[nodiscard]] std::unique_ptr<Runtime> open_tuning_runtime(RuntimeOptions options);

}  // namespace nereid::cli
