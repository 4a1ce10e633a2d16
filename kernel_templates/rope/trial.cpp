#include <algorithm>
#include <memory>
#include <numeric>

#include "kernel_templates/rope/operation.hpp"
#include "kernel_templates/rope/reference.hpp"
#include "support/dtype.hpp"
#include "support/fail.hpp"

namespace nereid {
namespace {

RopeShape shape_of(const Workload& workload) {
  require(workload.kv_dtype == workload.dtype, "rotary takes q and k in one dtype, not {} and {}",
          workload.dtype, workload.kv_dtype);
  return {workload.dtype, workload.q_heads, workload.kv_heads, workload.head_dim};
}

/// Turns Q and K in place inside a fused QKV tensor.
class RopeTrial final : public autotune::Trial {
 public:
  RopeTrial(Runtime& runtime, const Workload& workload, Stream stream, bool misaligned = false)
      : workspace_(runtime, stream), shape_(shape_of(workload)) {
    const std::int64_t tokens = workload.query_tokens();
    const std::int64_t heads = shape_.q_heads + 2 * std::int64_t{shape_.k_heads};
    const int width = shape_.head_dim + (misaligned ? 1 : 0);
    qkv_ = workspace_.normal(shape_.dtype, {workload.copies(), tokens, heads, width});
    original_ = workspace_.normal(shape_.dtype, {tokens, heads, width});
    std::vector<double> positions(4096);
    std::iota(positions.begin(), positions.end(), tokens < 4096 ? 4096 - tokens : 0);
    positions_ = workspace_.filled(Dtype::i64, {tokens}, positions);
  }

  [[nodiscard]] autotune::Key key() const override { return key_of(args(nullptr, 0)); }
  [[nodiscard]] std::size_t copies() const override { return qkv_.size(0); }

  void launch(const Config* config, std::size_t copy, Stream stream) override {
    rope(workspace_.runtime(), args(config, copy), stream);
  }

  autotune::Accuracy check(const Config* config) override {
    workspace_.copy(qkv_, original_);
    if (!reference_) reference_ = std::make_unique<RopeReference>(workspace_, args(config, 0));
    launch(config, 0, workspace_.stream());
    return reference_->compare(workspace_, args(config, 0));
  }

 private:
  [[nodiscard]] RopeArgs args(const Config* config, std::size_t copy) const {
    const Tensor fused =
        qkv_.select(0, static_cast<std::int64_t>(copy)).slice(2, 0, shape_.head_dim);
    return {.q = fused.slice(1, 0, shape_.q_heads),
            .k = fused.slice(1, shape_.q_heads, shape_.q_heads + shape_.k_heads),
            .positions = positions_,
            .config = config};
  }

  Workspace workspace_;
  RopeShape shape_;
  Tensor qkv_;
  Tensor original_;
  Tensor positions_;
  std::unique_ptr<RopeReference> reference_;
};

}  // namespace

std::unique_ptr<autotune::Trial> rope_trial(Runtime& runtime, const autotune::Key& key,
                                            Stream stream) {
  constexpr std::int64_t rows_that_fill_any_gpu = 1 << 18;
  Workload workload{.op = "rope",
                    .dtype = key.dtype("DTYPE"),
                    .q_heads = key.constant("Q_HEADS"),
                    .kv_heads = key.constant("K_HEADS"),
                    .head_dim = key.constant("HEAD_DIM")};
  const std::int64_t rows = std::min(key.number("rows"), rows_that_fill_any_gpu);
  const std::int64_t tokens =
      std::max<std::int64_t>(rows / (workload.q_heads + workload.kv_heads), 1);
  workload.sequences = {{tokens, tokens}};
  return std::make_unique<RopeTrial>(runtime, workload, stream, key.number("VECTOR") == 1);
}

CatalogEntry rope_entry() {
  return {&rope_operation(),
          [](const Workload& workload, const Limits& limits) {
            return reachable_keys(shape_of(workload), limits);
          },
          make_trial<RopeTrial>};
}

}  // namespace nereid
