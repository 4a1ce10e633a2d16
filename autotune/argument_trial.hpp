// Tuning on a caller's own arguments, for a kernel whose inputs Nereid cannot make up.
#pragma once

#include "autotune/call.hpp"
#include "jit/signature.hpp"

namespace nereid::autotune {

/// One that a definition names in `outputs`, `reset_to_zero` or `restore_value`.
struct WrittenParameter {
  /// What it holds when a run starts. Poison is only for runs that are checked.
  enum class Start : std::uint8_t { poison, zeros, callers_values };

  std::size_t index;
  std::string name;
  Start start;
  bool is_compared;
};

[[nodiscard]] std::vector<WrittenParameter> written_parameters(const KernelDefinition& definition,
                                                               const jit::Signature& signature);

/// The definition's trial, or else one on the call's own tensors. Every call is checked for that,
/// so that a mistake does not wait for the day when tuning is turned on.
[[nodiscard]] MakeTrial trial_for(const Call& call);

}  // namespace nereid::autotune
