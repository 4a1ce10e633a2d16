#include <algorithm>

#include "operations/built_in.hpp"
#include "operations/rope/call.hpp"
#include "operations/trials/trial_parts.hpp"

namespace nereid {
namespace {

RopeShape shape_of(const Workload& workload) {
  require(workload.kv_dtype == workload.dtype, "rotary takes q and k in one dtype, not {} and {}",
          workload.dtype, workload.kv_dtype);
  return checked(workload.rotary());
}

/// Rotates Q and K inside a fused QKV tensor: in place, or into another like it.
class RopeTrial final : public CallTrial<RopeArgs> {
 public:
  RopeTrial(Runtime& runtime, const Workload& workload, Stream stream)
      : RopeTrial(runtime, workload, shape_of(workload), false, stream) {}

  RopeTrial(Runtime& runtime, const Workload& workload, const RopeShape& shape, bool misaligned,
            Stream stream)
      : CallTrial(runtime, stream) {
    const std::int64_t tokens = workload.query_tokens();
    const std::int64_t heads = shape.q_heads + 2 * std::int64_t{shape.k_heads};
    const int first = misaligned ? 1 : 0;
    // Rows start on 16-byte boundaries, even if a head's length is odd.
    const int width = hw::round_up(first + shape.head_dim, 8);
    const Workspace::Shape all_copies = {workload.copies(), tokens, heads, width};
    qkv_ = workspace_.normal(shape.dtype, all_copies);
    original_ = workspace_.normal(shape.dtype, {tokens, heads, width});
    if (shape.out_of_place) out_ = workspace_.poisoned(shape.dtype, all_copies);
    const auto q_and_k = [&](const Tensor& qkv) {
      const Tensor fused = qkv.slice(3, first, first + shape.head_dim);
      return std::pair(fused.slice(2, 0, shape.q_heads),
                       fused.slice(2, shape.q_heads, shape.q_heads + shape.k_heads));
    };
    RopeArgs call = make_angles(workspace_, shape, tokens);
    std::tie(call.q, call.k) = q_and_k(qkv_);
    if (out_) std::tie(call.q_out, call.k_out) = q_and_k(out_);
    add_copies(call, {&call.q, &call.k, &call.q_out, &call.k_out});
  }

  [[nodiscard]] Key key() const override { return key_of(args(nullptr)); }

  void launch(const Config* config, std::size_t copy, Stream stream) override {
    rope(workspace_.runtime(), args(config, copy), stream);
  }

  Accuracy check(const Config* config) override {
    workspace_.copy(qkv_, original_);
    if (out_) workspace_.poison(out_.select(0, 0));
    const auto& reference = reference_ ? *reference_ : reference_.emplace(workspace_, args(config));
    launch(config, 0, workspace_.stream());
    return reference.compare(workspace_, args(config));
  }

 private:
  Tensor qkv_;
  Tensor original_;
  Tensor out_;
  std::optional<RopeReference> reference_;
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
