#pragma once

#include <cstddef>
#include <string>

#include <fmt/format.h>

#include "autotune/key.hpp"
#include "nereid/runtime.hpp"

namespace nereid::autotune {

/// An output held against float64.
struct Accuracy {
  double error = 0;
  double limit = 0;
  std::size_t faults = 0;  ///< Elements that are still poison, or that break an exact rule.

  [[nodiscard]] bool passed() const { return faults == 0 && error <= limit; }
};

[[nodiscard]] inline std::string to_string(const Accuracy& accuracy) {
  return fmt::format("error {:.2e} against a limit of {:.2e}, with {} faulty elements",
                     accuracy.error, accuracy.limit, accuracy.faults);
}

/// A call on inputs of its own, whose right answer is known. Tuning never runs on a caller's
/// tensors, so an operation in place is still applied to those exactly once.
class Trial {
 public:
  virtual ~Trial() = default;

  [[nodiscard]] virtual Key key() const = 0;

  /// Runs on a freshly poisoned output, and checks it. A null config means the usual choice.
  [[nodiscard]] virtual Accuracy check(const Config* config) = 0;

  /// Timing rotates over copies of the tensors, so that it measures memory rather than L2.
  [[nodiscard]] virtual std::size_t copies() const = 0;
  virtual void launch(const Config* config, std::size_t copy, Stream stream) = 0;

  /// Some calls rest on work that is done once for all layers, and so is timed apart.
  [[nodiscard]] virtual bool has_plan() const { return false; }
  virtual void plan(Stream /*stream*/) {}
};

}  // namespace nereid::autotune
