#include <algorithm>
#include <array>

#include "operations/merge/operation.hpp"
#include "operations/trials/attention/trial_parts.hpp"
#include "operations/trials/catalog.hpp"
#include "operations/trials/merge/reference.hpp"

namespace nereid {
namespace {

MergeShape shape_of(const Workload& workload) {
  return {workload.dtype, out_dtype_of(workload), workload.head_dim};
}

/// Merges two parts.
class MergeTrial final : public Trial {
 public:
  MergeTrial(Runtime& runtime, const Workload& workload, Stream stream)
      : workspace_(runtime, stream) {
    const Workspace::Shape lse = {workload.copies(), workload.query_tokens(), workload.q_heads};
    const Workspace::Shape out = {lse[0], lse[1], lse[2], workload.head_dim};
    for (AttentionResult& part : std::span(all_).first(2)) {
      part = {random_rows(workspace_, workload, workload.dtype, out),
              workspace_.normal(Dtype::f32, lse, 2)};
    }
    all_[2] = {workspace_.poisoned(out_dtype_of(workload), out),
               workspace_.poisoned(Dtype::f32, lse)};
  }

  [[nodiscard]] Key key() const override { return key_of(args(nullptr, tensors(0))); }
  [[nodiscard]] std::size_t copies() const override { return all_[0].out.size(0); }

  void launch(const Config* config, std::size_t copy, Stream stream) override {
    merge(workspace_.runtime(), args(config, tensors(copy)), stream);
  }

  Accuracy check(const Config* config) override {
    const Tensors first = tensors(0);
    workspace_.poison(first[2].out);
    workspace_.poison(first[2].lse);
    launch(config, 0, workspace_.stream());
    return compare(workspace_, args(config, first));
  }

 private:
  using Tensors = std::array<AttentionResult, 3>;  // The parts, then the result.

  [[nodiscard]] Tensors tensors(std::size_t copy) const {
    Tensors one = all_;
    for (AttentionResult& each : one) select_copy(copy, {&each.out, &each.lse});
    return one;
  }

  static MergeArgs args(const Config* config, const Tensors& one) {
    return {std::span(one).first(2), one[2], config};
  }

  Workspace workspace_;
  Tensors all_;
};

}  // namespace

std::unique_ptr<Trial> merge_trial(Runtime& runtime, const Key& key, Stream stream) {
  constexpr std::int64_t rows_that_fill_any_gpu = 1 << 17;
  const std::int64_t rows = std::min(key.number("rows"), rows_that_fill_any_gpu);
  const Workload workload{
      .op = "merge",
      .dtype = key.dtype("DTYPE"),
      .q_heads = 1,
      .head_dim = key.constant("DIM"),
      .sequences = {{rows, rows}},
      .features = {.out_dtype = key.dtype("OUT_DTYPE"), .strided = key.number("VECTOR") == 1}};
  return make_trial<MergeTrial>(runtime, workload, stream);
}

CatalogEntry merge_entry() {
  return {&merge_kernel().operation(),
          [](const Workload& workload, const Limits& limits) {
            return reachable_keys(shape_of(workload), limits);
          },
          make_trial<MergeTrial>};
}

}  // namespace nereid
