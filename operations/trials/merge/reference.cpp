#include "operations/trials/merge/reference.hpp"

#include <algorithm>
#include <cmath>

#include "operations/arguments.hpp"

namespace nereid {

Accuracy compare(const Workspace& workspace, const MergeArgs& args) {
  const std::vector<double> got = workspace.download(args.result.out).values();
  const std::size_t dim = args.result.out.shape().back();
  std::vector<double> out(got.size());
  std::vector<double> lse(got.size() / dim, -HUGE_VAL);
  for (const AttentionResult& part : args.parts) {
    const std::vector<double> part_out = workspace.download(part.out).values();
    const std::vector<double> part_lse = workspace.download(by_token(part.lse)).values();
    for (std::size_t row = 0; row < lse.size(); ++row) {
      if (std::isinf(part_lse[row])) continue;
      lse[row] = std::max(lse[row], part_lse[row]) +
                 std::log1p(std::exp(-std::abs(lse[row] - part_lse[row])));
      const double share = std::exp(part_lse[row] - lse[row]);
      for (std::size_t i = row * dim; i < (row + 1) * dim; ++i)
        out[i] = std::lerp(out[i], part_out[i], share);
    }
  }

  Accuracy accuracy;
  double largest = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    accuracy.error = std::max(accuracy.error, std::abs(got[i] - out[i]));
    accuracy.faults += std::isnan(got[i]) ? 1 : 0;
    largest = std::max(largest, std::abs(out[i]));
  }
  accuracy.limit = unit_in_last_place(args.result.out.dtype(), largest) / 2 + 1e-6 * largest;
  const std::vector<double> got_lse = workspace.download(by_token(args.result.lse)).values();
  for (std::size_t row = 0; row < got_lse.size(); ++row) {
    const bool close = std::isfinite(lse[row]) &&
                       std::abs(got_lse[row] - lse[row]) <= 1e-6 * (1 + std::abs(lse[row]));
    accuracy.faults += close || got_lse[row] == lse[row] ? 0 : 1;
  }
  return accuracy;
}

}  // namespace nereid
