// What the trials of flash and paged attention share.
#pragma once

#include "operations/attention/shape_class.hpp"
#include "operations/trials/attention/reference.hpp"
#include "operations/trials/workload.hpp"
#include "operations/trials/workspace.hpp"

namespace nereid {

/// A workload with the key's shape class. Its operation and its sequences are still to be set.
[[nodiscard]] Workload attention_workload(const Key& key, int kv_heads, std::int64_t keys);

/// For `prepare`: the features are on, but their tensors are empty.
[[nodiscard]] Scoring scoring_shape(const AttentionFeatures& features);
[[nodiscard]] Scoring make_scoring(Workspace& workspace, const Workload& workload);
[[nodiscard]] Scales make_scales(Workspace& workspace, const Workload& workload);

/// Normal values, in misaligned rows if the workload is strided.
[[nodiscard]] Tensor random_rows(Workspace& workspace, const Workload& workload, Dtype dtype,
                                 Workspace::Shape shape);

/// Checks the call of a trial's first copy. The reference is computed once, for all configs.
[[nodiscard]] Accuracy check_attention(Trial& trial, Workspace& workspace, const auto& first,
                                       std::optional<AttentionReference>& reference) {
  workspace.poison(first.out);
  workspace.poison(first.lse);
  trial.launch(first.config, 0, workspace.stream());
  if (!reference) reference = reference_for(workspace, first);
  return compare(workspace, first, *reference);
}

[[nodiscard]] inline Dtype out_dtype_of(const Workload& workload) {
  return workload.features.out_dtype.value_or(usual_out_dtype(workload.dtype));
}

}  // namespace nereid
