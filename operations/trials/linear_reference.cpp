#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "operations/trials/linear.hpp"

namespace nereid {
namespace {

std::vector<std::int64_t> sampled(std::int64_t count, std::size_t most) {
  std::vector<std::int64_t> all(count);
  std::iota(all.begin(), all.end(), 0);
  if (all.size() <= most) return all;
  std::ranges::shuffle(all, std::mt19937_64(count));
  all.resize(most);
  all.front() = 0;
  all.back() = count - 1;
  return all;
}

}  // namespace

LinearReference::LinearReference(const Workspace& workspace, const GptqTensors& tensors,
                                 const GptqSettings& settings, const Tensor& x, const Tensor& bias)
    : rows_(sampled(x.size(0), 256)), columns_(sampled(tensors.scales.size(1), 512)) {
  const HostTensor qweight = workspace.download(tensors.qweight);
  const HostTensor qzeros = workspace.download(tensors.qzeros);
  const HostTensor scales = workspace.download(tensors.scales);
  const HostTensor host_x = workspace.download(x);
  const std::vector<std::int64_t> g_idx = workspace.download(tensors.g_idx).integers();
  const std::vector<double> biases = workspace.download(bias).values();
  std::vector inputs(rows_.size(), std::vector<double>(g_idx.size()));
  for (std::size_t i = 0; i < rows_.size(); ++i) host_x.read_row({rows_[i]}, inputs[i]);

  const int per_word = 32 / settings.bits;
  const auto field = [&](double word, std::int64_t index) {
    return static_cast<double>(static_cast<std::int64_t>(word) >> index % per_word * settings.bits &
                               ((1 << settings.bits) - 1));
  };
  std::vector<double> weights(g_idx.size());
  for (const std::int64_t n : columns_) {
    for (std::int64_t k = 0; k < std::ssize(weights); ++k) {
      const double zero = field(qzeros.at({g_idx[k], n / per_word}), n) + (settings.v2 ? 0 : 1);
      weights[k] = scales.at({g_idx[k], n}) * (field(qweight.at({k / per_word, n}), k) - zero);
    }
    for (const std::vector<double>& row : inputs)
      exact_.push_back(
          std::inner_product(row.begin(), row.end(), weights.begin(), bias ? biases[n] : 0.0));
  }
}

Accuracy LinearReference::compare(const Workspace& workspace, const Tensor& out) const {
  const HostTensor got = workspace.download(out);
  double error = 0;
  double norm = 0;
  auto exact = exact_.begin();
  for (const std::int64_t column : columns_) {
    for (const std::int64_t row : rows_) {
      error = std::hypot(error, got.at({row, column}) - *exact);
      norm = std::hypot(norm, *exact++);
    }
  }
  return {.error = error == 0 ? 0 : error / norm,
          .limit = out.dtype() == Dtype::f16 ? 1e-3 : 8e-3,
          .faults = got.count_nans()};
}

}  // namespace nereid
