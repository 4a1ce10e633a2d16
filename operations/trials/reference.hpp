// The operations in float64, and the accuracy rules that kernels are held to.
#pragma once

#include <functional>
#include <optional>

#include "nereid/append.hpp"
#include "nereid/flash.hpp"
#include "nereid/merge.hpp"
#include "nereid/step.hpp"
#include "nereid/trial.hpp"
#include "operations/arguments.hpp"
#include "operations/trials/workspace.hpp"

namespace nereid {

/// The right answer on every row of a small call, and on 256 sampled rows of a large one.
class AttentionReference {
 public:
  /// Reads the key or value of one token: (sequence, token, kv_head, row).
  using ReadToken =
      std::function<void(std::int64_t, std::int64_t, std::int64_t, std::span<double>)>;
  /// Does on the host what a `ScoreFunction` does: (sequence, head, query, the key's position,
  /// score) gives the new score, or -inf for a hidden key.
  using HostFunction =
      std::function<double(std::int64_t, std::int64_t, std::int64_t, std::int64_t, double)>;

  struct Sequence {
    std::int64_t batch;  ///< Where its queries are in q and out.
    std::int64_t start;
    std::int64_t queries;
    std::int64_t keys;
  };

  struct Problem {
    Tensor q;  ///< [batch, queries, q_heads, head_dim]
    Tensor out;
    std::int64_t kv_heads;
    std::vector<Sequence> sequences;
    ReadToken read_key;
    ReadToken read_value;
    bool causal;
    std::optional<double> scale;
    Scoring scoring;
    Scales scales;
    HostFunction function;
    std::vector<std::int64_t> tree{};  ///< A word for each query, or none.
  };

  struct Row {
    std::int64_t sequence = 0;
    std::int64_t query = 0;
    std::int64_t head = 0;
    std::vector<double> out{};
    std::vector<double> plain{};  ///< From attention done step by step in q's dtype.
    double lse = 0;
  };

  AttentionReference(const Workspace& workspace, const Problem& problem);

  /// `lse` is [batch, queries, q_heads] or empty. NaN in any row is a fault.
  ///
  /// In f16 and bf16 the error is the largest absolute one. Its limit is twice that of plain
  /// attention (three times with a soft cap), plus one unit in the last place of the largest
  /// output; or two such units where plain attention overflows. In f32 and e4m3 it is the relative
  /// L2 error, with limits of 5e-6 (or twice plain attention's, if larger) and 5e-2.
  [[nodiscard]] Accuracy compare(const HostTensor& out, const HostTensor& lse) const;

 private:
  /// The error of the rows that `got` gives, by this dtype's measure.
  [[nodiscard]] double error_of(const std::function<std::vector<double>(const Row&)>& got) const;

  Dtype dtype_;
  std::vector<Sequence> sequences_;
  std::vector<Row> rows_;
  double limit_ = 0;
  double lse_tolerance_ = 1e-4;
};

/// From the inputs as they are on the device now.
[[nodiscard]] AttentionReference reference_for(
    const Workspace& workspace, const FlashArgs& args,
    const AttentionReference::HostFunction& function = {});
[[nodiscard]] AttentionReference reference_for(
    const Workspace& workspace, const PagedArgs& args,
    const AttentionReference::HostFunction& function = {});

/// Holds the outputs of either, as they are on the device now, against the reference.
[[nodiscard]] Accuracy compare(const Workspace& workspace, const auto& args,
                               const AttentionReference& reference) {
  return reference.compare(workspace.download(batched(args.out, 4)),
                           workspace.download(by_token(args.lse)));
}

/// Holds the result against float64, with the parts as they are on the device now. The limit is
/// half a unit in the last place of the largest output, plus 1e-6 of it.
[[nodiscard]] Accuracy compare(const Workspace& workspace, const MergeArgs& args);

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

/// Counts, as faults, the elements in the new tokens' slots that differ from float64. A rotated
/// element has the room that `RopeReference` gives it, before it is quantised; the others have
/// none. q is `RopeReference`'s to check.
[[nodiscard]] Accuracy compare(const Workspace& workspace, const AppendArgs& args);

/// The call to `append` that writes a step's tokens, but for the norm. Each token is a row of its
/// batch, with the slot, the position and the scales that the step's batch gives it.
[[nodiscard]] AppendArgs append_of(Workspace& workspace, const StepArgs& args);
/// As for that call. A norm's result may round either way only within 2e-6 of a tie.
[[nodiscard]] Accuracy compare_cache(Workspace& workspace, const StepArgs& args);
/// Runs only the launch that writes a step's tokens, and gives its queries after norm and rotary:
/// [1, queries, q_heads, head_dim]. They are at `memory` if `out` cannot hold them.
Tensor append_alone(const PagedPlan& plan, const StepArgs& args, void* memory, const Config* config,
                    Stream stream);
/// The same in float64, with no batch axis. One element's other rounding would show in the
/// log-sum-exp, so where either is right, it takes that of `by_kernel`.
[[nodiscard]] Tensor transformed_queries(Workspace& workspace, const StepArgs& args,
                                         const Tensor& by_kernel);
/// Holds those that a kernel made to the same limits as keys.
[[nodiscard]] Accuracy compare_queries(Workspace& workspace, const StepArgs& args,
                                       const Tensor& transformed);
/// From the cache as it is after the step.
[[nodiscard]] AttentionReference attention_reference_for(Workspace& workspace,
                                                         const StepArgs& args);

}  // namespace nereid
