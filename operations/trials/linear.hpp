// Made-up GPTQ layers, and their products in float64.
#pragma once

#include <vector>

#include "nereid/linear.hpp"
#include "nereid/trial.hpp"
#include "operations/trials/workload.hpp"
#include "operations/trials/workspace.hpp"

namespace nereid {

[[nodiscard]] LinearShape linear_shape_of(const Workload& workload);
[[nodiscard]] GptqTensors random_gptq(Workspace& workspace, const LinearFeatures& layer);

/// The right answer on all of a small call, and on sampled rows and columns of a large one.
class LinearReference {
 public:
  LinearReference(const Workspace& workspace, const GptqTensors& tensors,
                  const GptqSettings& settings, const Tensor& x, const Tensor& bias);

  [[nodiscard]] Accuracy compare(const Workspace& workspace, const Tensor& out) const;

 private:
  std::vector<std::int64_t> rows_;
  std::vector<std::int64_t> columns_;
  std::vector<double> exact_;  // By column, and then by row.
};

}  // namespace nereid
