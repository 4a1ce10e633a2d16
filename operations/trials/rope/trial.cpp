#include <algorithm>
#include <memory>

#include "operations/rope/call.hpp"
#include "operations/rope/operation.hpp"
#include "operations/trials/catalog.hpp"
#include "operations/trials/rope/reference.hpp"
#include "operations/trials/rope/trial_parts.hpp"
#include "support/dtype.hpp"
#include "support/fail.hpp"

namespace nereid {
namespace {

RopeShape shape_of(const Workload& workload) {
  require(workload.kv_dtype == workload.dtype, "rotary takes q and k in one dtype, not {} and {}",
          workload.dtype, workload.kv_dtype);
  return checked(workload.rotary());
}

/// Turns Q and K inside a fused QKV tensor: in place, or into another like it.
class RopeTrial final : public Trial {
 public:
  RopeTrial(Runtime& runtime, const Workload& workload, Stream stream)
      : RopeTrial(runtime, workload, shape_of(workload), false, stream) {}

  RopeTrial(Runtime& runtime, const Workload& workload, const RopeShape& shape, bool misaligned,
            Stream stream)
      : workspace_(runtime, stream), shape_(shape) {
    const std::int64_t tokens = workload.query_tokens();
    const std::int64_t heads = shape.q_heads + 2 * std::int64_t{shape.k_heads};
    // Rows start on 16-byte boundaries, even if a head's length is odd.
    const int width = 8 * hw::ceil_div(shape.head_dim + (misaligned ? 1 : 0), 8);
    first_element_ = misaligned ? 1 : 0;
    const Workspace::Shape all_copies = {workload.copies(), tokens, heads, width};
    qkv_ = workspace_.normal(shape.dtype, all_copies);
    original_ = workspace_.normal(shape.dtype, {tokens, heads, width});
    if (shape.out_of_place) out_ = workspace_.poisoned(shape.dtype, all_copies);
    common_ = make_angles(workspace_, shape, tokens);
  }

  [[nodiscard]] Key key() const override { return key_of(args(nullptr, 0)); }
  [[nodiscard]] std::size_t copies() const override { return qkv_.size(0); }

  void launch(const Config* config, std::size_t copy, Stream stream) override {
    rope(workspace_.runtime(), args(config, copy), stream);
  }

  Accuracy check(const Config* config) override {
    workspace_.copy(qkv_, original_);
    if (out_) workspace_.poison(out_.select(0, 0));
    if (!reference_) reference_ = std::make_unique<RopeReference>(workspace_, args(config, 0));
    launch(config, 0, workspace_.stream());
    return reference_->compare(workspace_, args(config, 0));
  }

 private:
  [[nodiscard]] std::pair<Tensor, Tensor> q_and_k(const Tensor& copies, std::size_t copy) const {
    const Tensor fused = copies.select(0, static_cast<std::int64_t>(copy))
                             .slice(2, first_element_, first_element_ + shape_.head_dim);
    return {fused.slice(1, 0, shape_.q_heads),
            fused.slice(1, shape_.q_heads, shape_.q_heads + shape_.k_heads)};
  }

  [[nodiscard]] RopeArgs args(const Config* config, std::size_t copy) const {
    RopeArgs args = common_;
    std::tie(args.q, args.k) = q_and_k(qkv_, copy);
    if (out_) std::tie(args.q_out, args.k_out) = q_and_k(out_, copy);
    args.config = config;
    return args;
  }

  Workspace workspace_;
  RopeShape shape_;
  int first_element_ = 0;
  Tensor qkv_;
  Tensor original_;
  Tensor out_;
  RopeArgs common_;  // All but the heads and the config.
  std::unique_ptr<RopeReference> reference_;
};

}  // namespace

std::unique_ptr<Trial> rope_trial(Runtime& runtime, const Key& key, Stream stream) {
  constexpr std::int64_t rows_that_fill_any_gpu = 1 << 18;
  const RopeShape shape = rope_shape_of(key);
  const std::int64_t rows = std::min(key.number("rows"), rows_that_fill_any_gpu);
  const std::int64_t tokens = std::max<std::int64_t>(rows / (shape.q_heads + shape.k_heads), 1);
  const Workload workload{.op = "rope",
                          .dtype = shape.dtype,
                          .q_heads = shape.q_heads,
                          .kv_heads = shape.k_heads,
                          .head_dim = shape.head_dim,
                          .sequences = {{tokens, tokens}}};
  return std::make_unique<RopeTrial>(runtime, workload, shape, key.number("VECTOR") == 1, stream);
}

CatalogEntry rope_entry() {
  return {&rope_kernel().operation(),
          [](const Workload& workload, const Limits& limits) {
            return reachable_keys(shape_of(workload), limits);
          },
          make_trial<RopeTrial>};
}

}  // namespace nereid
