// How a kernel is tuned on tensors of its own.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "nereid/key.hpp"
#include "nereid/runtime.hpp"

namespace nereid {

/// An output held against a reference.
struct Accuracy {
  double error = 0;
  double limit = 0;
  std::size_t faults = 0;  ///< Elements that were not written, or that break an exact rule.

  [[nodiscard]] bool passed() const { return faults == 0 && error <= limit; }
};

[[nodiscard]] NEREID_API std::string to_string(const Accuracy& accuracy);

/// A call on inputs of its own, whose right answer is known. Tuning then leaves the caller's
/// tensors alone, so a kernel in place is applied to those exactly once.
class NEREID_API Trial {
 public:
  virtual ~Trial() = default;

  /// The record is kept for this key. Its sizes may be smaller than those that were asked for.
  [[nodiscard]] virtual Key key() const = 0;

  /// Runs on a freshly poisoned output, and checks it. A null config means the usual choice.
  [[nodiscard]] virtual Accuracy check(const Config* config) = 0;

  /// A timing is a graph of this many launches. If each has its own copy of the tensors, it
  /// measures memory rather than L2.
  [[nodiscard]] virtual std::size_t copies() const { return 8; }
  virtual void launch(const Config* config, std::size_t copy, Stream stream) = 0;
};

using MakeTrial = std::function<std::unique_ptr<Trial>(Runtime&, const Key&, Stream)>;

}  // namespace nereid
