// The side of `nereid tune` that outlives its workers. It never uses CUDA, so it may fork.
#pragma once

#include <cstdint>
#include <string>

#include "tools/nereid/tune_options.hpp"
#include "tools/nereid/tune_worker.hpp"

namespace nereid::cli {

struct TuningEnd {
  enum class Cause : std::uint8_t { finished, out_of_time, interrupted, failed };

  Cause cause;
  std::string records;  ///< Their path.
  std::string failure;
};

/// Starts workers until no job is pending. Whatever one was doing when it died or fell silent is
/// dropped, and the next goes on from there.
[[nodiscard]] TuningEnd supervise(TuningRun& run, const TuneOptions& options);

}  // namespace nereid::cli
