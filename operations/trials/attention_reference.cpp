#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include "operations/attention/shape_class.hpp"
#include "operations/trials/reference.hpp"
#include "support/parallel.hpp"

namespace nereid {
namespace {

using Problem = AttentionReference::Problem;
using Row = AttentionReference::Row;

constexpr double infinity = std::numeric_limits<double>::infinity();

std::vector<Row> sample_rows(const Problem& problem) {
  constexpr std::int64_t samples = 256;
  constexpr std::int64_t affordable_scores = 1 << 19;
  const std::int64_t heads = problem.q.size(2);
  std::vector<std::int64_t> starts = {0};
  std::int64_t longest = 64;
  for (const auto& sequence : problem.sequences) {
    starts.push_back(starts.back() + sequence.queries * heads);
    longest = std::max(longest, sequence.keys);
  }
  const std::int64_t total = starts.back();
  const bool all = total <= std::max(samples, affordable_scores / longest);
  std::mt19937_64 random(total);
  std::vector<Row> rows;
  for (std::int64_t index = 0; index < (all ? total : samples); ++index) {
    std::int64_t flat = index;
    if (!all && index != 0)
      flat = index == 1 ? total - 1 : static_cast<std::int64_t>(random() % total);
    const auto start = std::ranges::upper_bound(starts, flat) - 1;
    rows.push_back({start - starts.begin(), (flat - *start) / heads, (flat - *start) % heads});
  }
  return rows;
}

/// Turns scores into probabilities, and gives their log-sum-exp.
double softmax(std::vector<double>& scores, double sink) {
  const double top = std::reduce(scores.begin(), scores.end(), sink,
                                 [](double a, double b) { return std::max(a, b); });
  if (top == -infinity) {
    std::ranges::fill(scores, 0);
    return top;
  }
  double sum = std::exp(sink - top);
  for (double& score : scores) sum += score = std::exp(score - top);
  for (double& score : scores) score /= sum;
  return top + std::log(sum);
}

class Solver {
 public:
  Solver(const Workspace& workspace, const Problem& problem)
      : workspace_(workspace), problem_(problem) {}

  void solve(Row& row) const {
    const auto& sequence = problem_.sequences[row.sequence];
    const std::int64_t kv_head = row.head / (q_.size(2) / problem_.kv_heads);
    const auto stored = [&](const HostTensor& scales) {
      return scales.view() ? scales.at({row.sequence, kv_head}) : 1;
    };
    const auto [begin, end] = band(row);

    std::vector<double> query(q_.size(3));
    std::vector<double> token(q_.size(3));
    q_.read_row({sequence.batch, sequence.start + row.query, row.head}, query);
    std::vector<double> exact;
    std::vector<double> plain;
    for (std::int64_t key = begin; key < end; ++key) {
      problem_.read_key(row.sequence, key, kv_head, token);
      const double product = std::transform_reduce(query.begin(), query.end(), token.begin(), 0.0);
      const double factor = stored(q_scales_) * stored(k_scales_);
      exact.push_back(score(row, key, product * factor, std::identity()));
      plain.push_back(score(row, key, plain_product(query, token, product) * factor,
                            [&](double value) { return rounded(value); }));
    }
    const double sink = sinks_.view() ? sinks_.at({0, row.head}) : -infinity;
    row.lse = softmax(exact, sink);
    softmax(plain, sink);

    token.resize(problem_.out.size(3));
    row.out.assign(token.size(), 0);
    std::vector<float> plain_sums(token.size());
    for (std::int64_t key = begin; key < end; ++key) {
      problem_.read_value(row.sequence, key, kv_head, token);
      const double probability = exact[key - begin] * stored(v_scales_);
      const auto plain_probability =
          static_cast<float>(rounded(plain[key - begin]) * stored(v_scales_));
      for (std::size_t i = 0; i < token.size(); ++i) {
        row.out[i] += probability * token[i];
        plain_sums[i] += plain_probability * static_cast<float>(token[i]);
      }
    }
    for (const float sum : plain_sums) row.plain.push_back(rounded(sum));
  }

 private:
  [[nodiscard]] double rounded(double value) const { return round_to(plain_dtype_, value); }

  [[nodiscard]] std::int64_t first_new_key(const Row& row) const {
    return problem_.sequences[row.sequence].keys - problem_.sequences[row.sequence].queries;
  }

  [[nodiscard]] bool is_on_branch(const Row& row, std::int64_t key) const {
    const auto& sequence = problem_.sequences[row.sequence];
    return problem_.tree.empty() || sequence.queries > 64 || key < first_new_key(row) ||
           (problem_.tree[sequence.start + row.query] >> (key - first_new_key(row)) & 1) != 0;
  }

  /// In a tree, only the row's own branch counts.
  [[nodiscard]] std::int64_t position(const Row& row, std::int64_t key) const {
    std::int64_t counted = key;
    for (std::int64_t before = first_new_key(row); !problem_.tree.empty() && before < key; ++before)
      counted -= is_on_branch(row, before) ? 0 : 1;
    return counted;
  }
  [[nodiscard]] std::int64_t position(const Row& row) const {
    return position(row, first_new_key(row) + row.query);
  }

  /// The keys that the causal mask and the window leave.
  [[nodiscard]] std::pair<std::int64_t, std::int64_t> band(const Row& row) const {
    const std::int64_t keys = problem_.sequences[row.sequence].keys;
    const std::int64_t left = std::min(problem_.scoring.window.left, max_count);
    const std::int64_t right =
        problem_.causal ? 0 : std::min(problem_.scoring.window.right, max_count);
    std::int64_t begin = left < 0 ? 0 : std::max<std::int64_t>(position(row) - left, 0);
    while (left >= 0 && position(row, begin) < position(row) - left) ++begin;
    return {begin, right < 0 ? keys : std::min(first_new_key(row) + row.query + right + 1, keys)};
  }

  /// Beside a 16-bit rounding, the error of a float sum does not show.
  [[nodiscard]] double plain_product(std::span<const double> query, std::span<const double> key,
                                     double exact) const {
    if (plain_dtype_ != Dtype::f32) return exact;
    float sum = 0;
    for (std::size_t i = 0; i < query.size(); ++i) sum += static_cast<float>(query[i] * key[i]);
    return sum;
  }

  template <class Round>
  [[nodiscard]] double score(const Row& row, std::int64_t key, double product, Round round) const {
    const HostTensor::Index at = {row.sequence, row.head, row.query, key};
    const double cap = problem_.scoring.soft_cap;
    double value = round(round(product) * scale_or_default(problem_.scale, q_.size(3)));
    if (cap != 0) value = round(cap * round(std::tanh(round(value / cap))));
    if (slopes_.view())
      value = round(value - slopes_.at({row.sequence, row.head}) *
                                static_cast<double>(std::abs(position(row) - position(row, key))));
    if (bias_.view()) value = round(value + bias_.at(at));
    if (problem_.function)
      value =
          round(problem_.function(row.sequence, row.head, row.query, position(row, key), value));
    return (mask_.view() && mask_.at(at) == 0) || !is_on_branch(row, key) ? -infinity : value;
  }

  const Workspace& workspace_;
  const Problem& problem_;
  // No one computes in e4m3, and its rule does not ask for plain attention.
  Dtype plain_dtype_ = usual_out_dtype(problem_.q.dtype());
  HostTensor q_ = workspace_.download(problem_.q);
  HostTensor slopes_ = workspace_.download(batched(problem_.scoring.alibi_slopes, 2));
  HostTensor sinks_ = workspace_.download(batched(problem_.scoring.sinks, 2));
  HostTensor bias_ = workspace_.download(problem_.scoring.bias);
  HostTensor mask_ = workspace_.download(problem_.scoring.mask);
  HostTensor q_scales_ = workspace_.download(batched(problem_.scales.q, 2));
  HostTensor k_scales_ = workspace_.download(batched(problem_.scales.k, 2));
  HostTensor v_scales_ = workspace_.download(batched(problem_.scales.v, 2));
};

}  // namespace

AttentionReference::AttentionReference(const Workspace& workspace, const Problem& problem)
    : dtype_(problem.q.dtype()), sequences_(problem.sequences), rows_(sample_rows(problem)) {
  require(problem.scoring.function == nullptr || problem.function,
          "the reference needs a host function that does what the score function does");
  const Solver solver(workspace, problem);
  parallel_for(rows_.size(), [&](std::size_t index) { solver.solve(rows_[index]); });

  const double plain_error = error_of([](const Row& row) { return row.plain; });
  if (dtype_ == Dtype::e4m3) {
    limit_ = 5e-2;
    lse_tolerance_ = 1e-2;  // The tensor cores add up 8-bit products with fewer bits.
  } else if (dtype_ == Dtype::f32) {
    limit_ = std::max(5e-6, std::isfinite(plain_error) ? 2 * plain_error : 0);
  } else {
    const double largest =
        error_of([](const Row& row) { return std::vector<double>(row.out.size()); });
    const double unit = unit_in_last_place(dtype_, largest);
    limit_ = std::isfinite(plain_error)
                 ? (problem.scoring.soft_cap != 0 ? 3 : 2) * plain_error + unit
                 : 2 * unit;
  }
}

double AttentionReference::error_of(
    const std::function<std::vector<double>(const Row&)>& got) const {
  double largest = 0;
  double squared_errors = 0;
  double squared_values = 0;
  for (const Row& row : rows_) {
    const std::vector<double> values = got(row);
    for (std::size_t i = 0; i < values.size(); ++i) {
      const double error = std::abs(values[i] - row.out[i]);
      if (std::isnan(error)) return infinity;
      largest = std::max(largest, error);
      squared_errors += error * error;
      squared_values += row.out[i] * row.out[i];
    }
  }
  return size_of(dtype_) == 2 || largest == 0 ? largest
                                              : std::sqrt(squared_errors / squared_values);
}

Accuracy AttentionReference::compare(const HostTensor& out, const HostTensor& lse) const {
  std::size_t faults = out.count_nans() + lse.count_nans();
  const double error = error_of([&](const Row& row) {
    const HostTensor::Index at = {sequences_[row.sequence].batch,
                                  sequences_[row.sequence].start + row.query, row.head};
    if (lse.view() && lse.at(at) != row.lse) {
      const double allowed = std::isinf(row.lse) ? 0 : lse_tolerance_ * (1 + std::abs(row.lse));
      faults += std::abs(lse.at(at) - row.lse) > allowed ? 1 : 0;
    }
    std::vector<double> values(row.out.size());
    out.read_row(at, values);
    return values;
  });
  return {error, limit_, faults};
}

}  // namespace nereid
