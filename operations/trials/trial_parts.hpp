// What the trials of several operations share.
#pragma once

#include <utility>

#include "operations/append/operation.hpp"
#include "operations/attention/shape_class.hpp"
#include "operations/trials/catalog.hpp"
#include "operations/trials/reference.hpp"

namespace nereid {

/// A trial that keeps the arguments of one call for each copy of its tensors.
template <class Args, class Base = Trial>
class CallTrial : public Base {
 public:
  CallTrial(Runtime& runtime, Stream stream) : workspace_(runtime, stream) {}

  [[nodiscard]] std::size_t copies() const final { return calls_.size(); }

 protected:
  /// `copied` are those tensors of `call` that have the copies as an extra first axis.
  void add_copies(Args& call, const std::vector<Tensor*>& copied) {
    for (std::int64_t copy = 0; copy < copied[0]->size(0); ++copy)
      calls_.push_back(copy_of(call, copied, copy));
  }

  [[nodiscard]] static Args copy_of(Args& call, const std::vector<Tensor*>& copied,
                                    std::int64_t copy) {
    const Args whole = call;
    for (Tensor* tensor : copied) *tensor = *tensor ? tensor->select(0, copy) : Tensor();
    return std::exchange(call, whole);
  }

  [[nodiscard]] Args args(const Config* config, std::size_t copy = 0) const {
    Args call = calls_[copy];
    call.config = config;
    return call;
  }

  Workspace workspace_;

 private:
  std::vector<Args> calls_;
};

template <class Args, class Base = Trial>
class AttentionTrial : public CallTrial<Args, Base> {
 public:
  using CallTrial<Args, Base>::CallTrial;

  Accuracy check(const Config* config) final {
    const Workspace& workspace = this->workspace_;
    const Args first = this->args(config);
    workspace.poison(first.out);
    workspace.poison(first.lse);
    this->launch(config, 0, workspace.stream());
    if (!reference_) reference_ = reference_for(workspace, first);
    return compare(workspace, first, *reference_);
  }

 private:
  std::optional<AttentionReference> reference_;  // It is computed once, for all configs.
};

/// A workload with the key's shape class. Its operation and its sequences are still to be set.
[[nodiscard]] Workload attention_workload(const Key& key, int kv_heads, std::int64_t keys);
[[nodiscard]] PagedShape paged_shape_of(const Workload& workload);

/// The block table has room for `table_pages` in each sequence, or for all that one needs. It, the
/// lengths, q, the cache and the outputs have the workload's copies as an extra first axis.
[[nodiscard]] PagedArgs make_paged_call(Workspace& workspace, const Workload& workload,
                                        std::int64_t table_pages);
/// For so many keys in each sequence, unless the table would be too large.
[[nodiscard]] std::int64_t table_pages_for(const Workload& workload, std::int64_t keys);
/// Of the launch that writes a step's tokens.
[[nodiscard]] std::unique_ptr<Trial> step_append_trial(Runtime& runtime, const Workload& workload,
                                                       const TokenClass& tokens, Stream stream);

/// For `prepare`: the features are on, but their tensors are empty.
[[nodiscard]] Scoring scoring_shape(const AttentionFeatures& features);
[[nodiscard]] Scoring make_scoring(Workspace& workspace, const Workload& workload);
[[nodiscard]] Scales make_scales(Workspace& workspace, const Workload& workload);
/// A call to `rope` of this shape, with all but its heads and its config.
[[nodiscard]] RopeArgs make_angles(Workspace& workspace, const RopeShape& shape,
                                   std::int64_t tokens);

/// Normal values, in misaligned rows if the workload is strided.
[[nodiscard]] Tensor random_rows(Workspace& workspace, const Workload& workload, Dtype dtype,
                                 Workspace::Shape shape);
[[nodiscard]] std::vector<double> shuffled_pages(std::int64_t count);

[[nodiscard]] inline Dtype out_dtype_of(const Workload& workload) {
  return workload.features.out_dtype.value_or(usual_out_dtype(workload.dtype));
}

}  // namespace nereid
