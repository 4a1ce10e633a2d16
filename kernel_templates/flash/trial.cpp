#include <algorithm>

#include "kernel_templates/attention/arguments.hpp"
#include "kernel_templates/flash/operation.hpp"
#include "kernel_templates/flash/reference.hpp"

namespace nereid {
namespace {

FlashShape shape_of(const Workload& workload) {
  require_supported(workload.kv_dtype == workload.dtype,
                    "flash attention takes q, k and v in one dtype, not {} and {}", workload.dtype,
                    workload.kv_dtype);
  check_attention_shape(workload.dtype, workload.q_heads, workload.kv_heads, workload.head_dim);
  return {workload.dtype, workload.q_heads, workload.kv_heads, workload.head_dim, workload.causal};
}

class FlashTrial final : public autotune::Trial {
 public:
  FlashTrial(Runtime& runtime, const Workload& workload, Stream stream)
      : workspace_(runtime, stream) {
    const auto [dtype, q_heads, kv_heads, head_dim, causal] = shape_of(workload);
    const Sequence lengths = workload.sequences.at(0);
    require_supported(std::ranges::count(workload.sequences, lengths) == workload.batch(),
                      "flash attention takes sequences of one length");
    const Workspace::Shape queries = {workload.copies(), workload.batch(), lengths.queries, q_heads,
                                      head_dim};
    const Workspace::Shape keys = {workload.copies(), workload.batch(), lengths.keys, kv_heads,
                                   head_dim};
    all_ = {.q = workspace_.normal(dtype, queries),
            .k = workspace_.normal(dtype, keys),
            .v = workspace_.normal(dtype, keys),
            .out = workspace_.poisoned(dtype, queries),
            .lse = workspace_.poisoned(
                Dtype::f32, {workload.copies(), workload.batch(), q_heads, lengths.queries}),
            .causal = causal};
  }

  [[nodiscard]] autotune::Key key() const override { return key_of(args(nullptr, 0)); }
  [[nodiscard]] std::size_t copies() const override { return all_.q.size(0); }

  void launch(const Config* config, std::size_t copy, Stream stream) override {
    flash_attention(workspace_.runtime(), args(config, copy), stream);
  }

  autotune::Accuracy check(const Config* config) override {
    const FlashArgs first = args(config, 0);
    workspace_.poison(first.out);
    workspace_.poison(first.lse);
    launch(config, 0, workspace_.stream());
    if (!reference_) reference_ = reference_for(workspace_, first);
    return compare(workspace_, first, *reference_);
  }

 private:
  [[nodiscard]] FlashArgs args(const Config* config, std::size_t copy) const {
    FlashArgs one = all_;
    for (Tensor* tensor : {&one.q, &one.k, &one.v, &one.out, &one.lse}) {
      *tensor = tensor->select(0, static_cast<std::int64_t>(copy));
    }
    one.config = config;
    return one;
  }

  Workspace workspace_;
  FlashArgs all_;  // Each tensor has the copies as an extra first axis.
  std::optional<AttentionReference> reference_;
};

}  // namespace

std::unique_ptr<autotune::Trial> flash_trial(Runtime& runtime, const autotune::Key& key,
                                             Stream stream) {
  const int group = key.constant("GROUP");
  const std::int64_t queries = key.number("queries");
  const std::int64_t kv_heads = std::max<std::int64_t>(key.number("rows") / queries / group, 1);
  const Workload workload{.op = "flash",
                          .dtype = key.dtype("DTYPE"),
                          .q_heads = static_cast<int>(kv_heads) * group,
                          .kv_heads = static_cast<int>(kv_heads),
                          .head_dim = key.constant("HEAD_DIM"),
                          .causal = key.number("CAUSAL") != 0,
                          .sequences = {{queries, key.number("keys")}}};
  return make_trial<FlashTrial>(runtime, workload, stream);
}

CatalogEntry flash_entry() {
  return {&flash_operation(),
          [](const Workload& workload, const Limits& limits) {
            return reachable_keys(shape_of(workload), limits);
          },
          make_trial<FlashTrial>};
}

}  // namespace nereid
