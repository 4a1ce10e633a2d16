// Attention in float64, and the accuracy rule that kernels are held to.
#pragma once

#include <functional>
#include <optional>

#include "autotune/trial.hpp"
#include "kernel_templates/trial/workspace.hpp"

namespace nereid {

/// The right answer on every row of a small call, and on 256 sampled rows of a large one.
class AttentionReference {
 public:
  /// Reads the key or value of one token: (batch, token, kv_head, row).
  using ReadToken =
      std::function<void(std::int64_t, std::int64_t, std::int64_t, std::span<double>)>;

  struct Problem {
    HostTensor q;  ///< [batch, queries, q_heads, head_dim]
    std::int64_t kv_heads;
    std::vector<std::int64_t> keys;  ///< For each sequence.
    ReadToken read_key;
    ReadToken read_value;
    bool causal;
    std::optional<double> scale;
  };

  explicit AttentionReference(const Problem& problem);

  /// The limit is twice the largest error of plain attention done in the dtype, plus one unit in
  /// the last place of the largest output; or two such units, where plain attention overflows.
  /// `out` is like q, and `lse` is [batch, queries, q_heads] or empty. NaN in any row is a fault.
  [[nodiscard]] autotune::Accuracy compare(const HostTensor& out, const HostTensor& lse) const;

 private:
  struct Row {
    std::int64_t batch = 0;
    std::int64_t query = 0;
    std::int64_t head = 0;
    std::vector<double> out{};
    double lse = 0;
    double plain_error = 0;
  };

  static void solve(const Problem& problem, Row& row);

  std::vector<Row> rows_;
  double limit_ = 0;
};

}  // namespace nereid
