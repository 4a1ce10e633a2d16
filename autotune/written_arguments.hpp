#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "autotune/argument_trial.hpp"
#include "jit/signature.hpp"
#include "nereid/jit_kernel.hpp"

namespace nereid::autotune {

/// What a definition's `outputs`, `reset_to_zero` and `restore_value` mean for a call.
class WrittenArguments {
 public:
  WrittenArguments(const KernelDefinition& definition, const jit::Signature& signature);

  [[nodiscard]] bool empty() const { return parameters_.empty(); }
  /// Every call checks, so that a mistake does not wait for the day when tuning is turned on.
  void check(const KernelCall& call) const;
  /// The call has passed `check`.
  [[nodiscard]] std::vector<WrittenTensor> tensors_of(const KernelCall& call) const;

 private:
  struct Parameter {
    std::size_t index;
    std::string name;
    WrittenTensor::Start start;
    bool is_compared;
  };

  std::string kernel_;
  std::vector<Parameter> parameters_;
};

}  // namespace nereid::autotune
