#include <algorithm>
#include <array>
#include <cmath>

#include "operations/built_in.hpp"
#include "operations/trials/trial_parts.hpp"

namespace nereid {
namespace {

/// `MergeArgs` that hold their parts.
struct TwoParts {
  std::array<AttentionResult, 2> parts;
  AttentionResult result;
  const Config* config = nullptr;

  [[nodiscard]] MergeArgs view() const { return {parts, result, config}; }
};

class MergeTrial final : public CallTrial<TwoParts> {
 public:
  MergeTrial(Runtime& runtime, const Workload& workload, Stream stream)
      : CallTrial(runtime, stream) {
    const Workspace::Shape lse = {workload.copies(), workload.query_tokens(), workload.q_heads};
    const Workspace::Shape out = {lse[0], lse[1], lse[2], workload.head_dim};
    TwoParts call;
    for (AttentionResult& part : call.parts) {
      part = {random_rows(workspace_, workload, workload.dtype, out),
              workspace_.normal(Dtype::f32, lse, 2)};
    }
    call.result = {workspace_.poisoned(out_dtype_of(workload), out),
                   workspace_.poisoned(Dtype::f32, lse)};
    add_copies(call, {&call.parts[0].out, &call.parts[0].lse, &call.parts[1].out,
                      &call.parts[1].lse, &call.result.out, &call.result.lse});
  }

  [[nodiscard]] Key key() const override { return key_of(args(nullptr).view()); }

  void launch(const Config* config, std::size_t copy, Stream stream) override {
    merge(workspace_.runtime(), args(config, copy).view(), stream);
  }

  Accuracy check(const Config* config) override {
    const TwoParts first = args(config);
    workspace_.poison(first.result.out);
    workspace_.poison(first.result.lse);
    launch(config, 0, workspace_.stream());
    return compare(workspace_, first.view());
  }
};

}  // namespace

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
            return reachable_keys(
                MergeShape{workload.dtype, out_dtype_of(workload), workload.head_dim}, limits);
          },
          make_trial<MergeTrial>};
}

}  // namespace nereid
