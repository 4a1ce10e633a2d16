#include "kernel_templates/attention/reference.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include "kernel_templates/attention/arguments.hpp"
#include "support/parallel.hpp"

namespace nereid {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

std::vector<std::int64_t> sample_rows(std::int64_t rows, std::int64_t longest) {
  constexpr std::int64_t samples = 256;
  constexpr std::int64_t affordable_scores = 1 << 20;
  if (rows <= samples || rows <= affordable_scores / std::max<std::int64_t>(longest, 64)) {
    std::vector<std::int64_t> all(rows);
    std::iota(all.begin(), all.end(), 0);
    return all;
  }
  std::vector<std::int64_t> chosen = {0, rows - 1};
  std::mt19937_64 random(rows);
  while (std::ssize(chosen) < samples) chosen.push_back(static_cast<std::int64_t>(random() % rows));
  return chosen;
}

/// Turns scores into probabilities, and gives their log-sum-exp.
double softmax(std::vector<double>& scores) {
  if (scores.empty()) return -infinity;
  const double top = std::ranges::max(scores);
  double sum = 0;
  for (double& score : scores) sum += score = std::exp(score - top);
  for (double& score : scores) score /= sum;
  return top + std::log(sum);
}

}  // namespace

void AttentionReference::solve(const Problem& problem, Row& row) {
  const Tensor& q = problem.q.view();
  const auto rounded = [&](double value) { return round_to(q.dtype(), value); };
  const std::int64_t kv_head = row.head / (q.size(2) / problem.kv_heads);
  const std::int64_t hidden = problem.causal ? q.size(1) - 1 - row.query : 0;
  const std::int64_t visible = std::max<std::int64_t>(problem.keys[row.batch] - hidden, 0);
  const double scale = scale_or_default(problem.scale, q.size(3));

  std::vector<double> query(q.size(3));
  std::vector<double> token(q.size(3));
  problem.q.read_row({row.batch, row.query, row.head}, query);
  std::vector<double> exact(visible);
  std::vector<double> plain(visible);
  for (std::int64_t key = 0; key < visible; ++key) {
    problem.read_key(row.batch, key, kv_head, token);
    const double product = std::transform_reduce(query.begin(), query.end(), token.begin(), 0.0);
    exact[key] = product * scale;
    plain[key] = rounded(rounded(product) * scale);
  }
  row.lse = softmax(exact);
  softmax(plain);

  row.out.assign(token.size(), 0);
  std::vector<double> plain_out(token.size());
  for (std::int64_t key = 0; key < visible; ++key) {
    problem.read_value(row.batch, key, kv_head, token);
    const double plain_weight = rounded(plain[key]);
    for (std::size_t i = 0; i < token.size(); ++i) {
      row.out[i] += exact[key] * token[i];
      plain_out[i] += plain_weight * token[i];
    }
  }
  for (std::size_t i = 0; i < token.size(); ++i) {
    const double error = std::abs(rounded(plain_out[i]) - row.out[i]);
    row.plain_error = std::isnan(error) ? infinity : std::max(row.plain_error, error);
  }
}

AttentionReference::AttentionReference(const Problem& problem) {
  const Tensor& q = problem.q.view();
  const std::int64_t longest = problem.keys.empty() ? 0 : std::ranges::max(problem.keys);
  for (const std::int64_t flat : sample_rows(q.size(0) * q.size(1) * q.size(2), longest)) {
    rows_.push_back({flat / q.size(2) / q.size(1), flat / q.size(2) % q.size(1), flat % q.size(2)});
  }
  parallel_for(rows_.size(), [&](std::size_t index) { solve(problem, rows_[index]); });

  double plain_error = 0;
  double largest = 0;
  for (const Row& row : rows_) {
    plain_error = std::max(plain_error, row.plain_error);
    for (const double value : row.out) largest = std::max(largest, std::abs(value));
  }
  const double unit = unit_in_last_place(q.dtype(), largest);
  limit_ = std::isfinite(plain_error) ? 2 * plain_error + unit : 2 * unit;
}

autotune::Accuracy AttentionReference::compare(const HostTensor& out, const HostTensor& lse) const {
  autotune::Accuracy accuracy{0, limit_, out.count_nans() + lse.count_nans()};
  std::vector<double> got(out.size(3));
  for (const Row& row : rows_) {
    out.read_row({row.batch, row.query, row.head}, got);
    for (std::size_t i = 0; i < got.size(); ++i) {
      accuracy.error = std::max(accuracy.error, std::abs(got[i] - row.out[i]));
    }
    if (!lse.view()) continue;
    const double value = lse.at({row.batch, row.query, row.head});
    const double allowed = std::isinf(row.lse) ? 0 : 1e-4 + 1e-5 * std::abs(row.lse);
    if (value != row.lse && std::abs(value - row.lse) > allowed) ++accuracy.faults;
  }
  return accuracy;
}

}  // namespace nereid
