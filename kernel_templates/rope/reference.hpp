#pragma once

#include "autotune/trial.hpp"
#include "kernel_templates/trial/workspace.hpp"
#include "nereid/rope.hpp"

namespace nereid {

/// Rotary embedding in float64. Make it before the call, which may overwrite its inputs.
class RopeReference {
 public:
  RopeReference(const Workspace& workspace, const RopeArgs& args);

  /// Each element may be off by one rounding to the dtype, plus 2e-6 of its pair's length, and
  /// those past `rotary_dim` by nothing. Every element is checked, and the result is that of the
  /// one nearest to its limit.
  [[nodiscard]] autotune::Accuracy compare(const Workspace& workspace, const RopeArgs& args) const;

 private:
  HostTensor q_;
  HostTensor k_;
};

}  // namespace nereid
