#pragma once

#include <complex>
#include <span>
#include <vector>

#include "nereid/trial.hpp"
#include "operations/rope/call.hpp"
#include "operations/trials/workspace.hpp"

namespace nereid {

struct ExactElement {
  double value = 0;
  double limit = 0;  ///< How far a kernel's result may be from it.
};

/// What each pair of one token is multiplied by, as a complex number.
struct ExactTurns {
  std::vector<std::complex<double>> of_pair{};
  RopeShape shape{};

  void apply(std::span<const double> head, std::span<ExactElement> turned) const;
};

class ExactAngles {
 public:
  ExactAngles(const Workspace& workspace, const RopeArgs& args);

  [[nodiscard]] ExactTurns of_token(std::int64_t batch, std::int64_t token) const;

 private:
  ExactAngles(const Workspace& workspace, const RopeArgs& args, const RopeCall& call);

  [[nodiscard]] std::complex<double> computed(std::int64_t position, std::int64_t pair) const;
  [[nodiscard]] std::complex<double> looked_up(std::int64_t batch, std::int64_t row,
                                               std::int64_t pair) const;

  RopeShape shape_;
  HostTensor positions_;
  HostTensor cos_;
  HostTensor sin_;
  std::vector<int> axes_;
  std::vector<long double> radians_;
  double magnitude_ = 1;
  bool inverse_;
};

/// Rotary embedding in float64. Make it before the call, which may overwrite its inputs.
class RopeReference {
 public:
  RopeReference(const Workspace& workspace, const RopeArgs& args);

  /// Each element may be off by one rounding to the dtype, plus 2e-6 of its pair's length, and
  /// those past `rotary_dim` by nothing. Every element is checked, and the result is that of the
  /// one nearest to its limit.
  [[nodiscard]] Accuracy compare(const Workspace& workspace, const RopeArgs& args) const;

 private:
  HostTensor q_;
  HostTensor k_;
};

}  // namespace nereid
