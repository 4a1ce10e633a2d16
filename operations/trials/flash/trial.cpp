#include <algorithm>

#include "operations/flash/operation.hpp"
#include "operations/trials/attention/trial_parts.hpp"
#include "operations/trials/catalog.hpp"
#include "operations/trials/flash/reference.hpp"

namespace nereid {
namespace {

FlashShape shape_of(const Workload& workload) {
  require_supported(workload.kv_dtype == workload.dtype,
                    "flash attention takes q, k and v in one dtype, not {} and {}", workload.dtype,
                    workload.kv_dtype);
  const bool uneven =
      std::ranges::count(workload.sequences, workload.sequences.at(0)) != workload.batch();
  return {.dtype = workload.dtype,
          .q_heads = workload.q_heads,
          .kv_heads = workload.kv_heads,
          .head_dim = workload.head_dim,
          .causal = workload.causal,
          .packed = uneven || workload.features.packed,
          .value_dim = workload.value_width(),
          .scale = workload.features.scale,
          .scoring = scoring_shape(workload.features),
          .strided = workload.features.strided};
}

class FlashTrial final : public Trial {
 public:
  FlashTrial(Runtime& runtime, const Workload& workload, Stream stream)
      : workspace_(runtime, stream) {
    const FlashShape shape = shape_of(workload);
    std::ignore =
        reachable_keys(shape, {1, 1});  // It refuses a shape before memory is spent on it.
    const std::int64_t copies = workload.copies();
    const std::int64_t batch = workload.batch();
    Sequence lengths = workload.sequences[0];
    if (shape.packed) {
      all_.query_offsets = offsets(workload, &Sequence::queries, lengths.queries);
      all_.key_offsets = offsets(workload, &Sequence::keys, lengths.keys);
    }
    const auto axes = [&](std::int64_t tokens, int heads, int dim) {
      return shape.packed ? Workspace::Shape{copies, tokens, heads, dim}
                          : Workspace::Shape{copies, batch, tokens, heads, dim};
    };
    all_.q = random_rows(workspace_, workload, shape.dtype,
                         axes(lengths.queries, shape.q_heads, shape.head_dim));
    all_.k = random_rows(workspace_, workload, shape.dtype,
                         axes(lengths.keys, shape.kv_heads, shape.head_dim));
    all_.v = random_rows(workspace_, workload, shape.dtype,
                         axes(lengths.keys, shape.kv_heads, shape.value_dim));
    all_.out = workspace_.poisoned(out_dtype_of(workload),
                                   axes(lengths.queries, shape.q_heads, shape.value_dim));
    all_.lse = workspace_.poisoned(
        Dtype::f32, shape.packed ? Workspace::Shape{copies, lengths.queries, shape.q_heads}
                                 : Workspace::Shape{copies, batch, shape.q_heads, lengths.queries});
    all_.causal = shape.causal;
    all_.scale = shape.scale;
    all_.scoring = make_scoring(workspace_, workload);
    all_.scales = make_scales(workspace_, workload);
  }

  [[nodiscard]] Key key() const override { return key_of(args(nullptr, 0)); }
  [[nodiscard]] std::size_t copies() const override { return all_.q.size(0); }

  void launch(const Config* config, std::size_t copy, Stream stream) override {
    flash_attention(workspace_.runtime(), args(config, copy), stream);
  }

  Accuracy check(const Config* config) override {
    return check_attention(*this, workspace_, args(config, 0), reference_);
  }

 private:
  [[nodiscard]] FlashArgs args(const Config* config, std::size_t copy) const {
    FlashArgs one = all_;
    select_copy(copy, {&one.q, &one.k, &one.v, &one.out, &one.lse});
    one.config = config;
    return one;
  }

  Tensor offsets(const Workload& workload, std::int64_t Sequence::* length, std::int64_t& total) {
    std::vector<double> starts = {0};
    for (const Sequence& sequence : workload.sequences)
      starts.push_back(starts.back() + static_cast<double>(sequence.*length));
    total = static_cast<std::int64_t>(starts.back());
    return workspace_.filled(Dtype::i32, {std::ssize(starts)}, starts);
  }

  Workspace workspace_;
  FlashArgs all_;  // Each tensor has the copies as an extra first axis.
  std::optional<AttentionReference> reference_;
};

}  // namespace

std::unique_ptr<Trial> flash_trial(Runtime& runtime, const Key& key, Stream stream) {
  const auto [rows, queries, keys] = key.exact_sizes();
  const std::int64_t kv_heads =
      std::max<std::int64_t>(rows / std::max<std::int64_t>(queries, 1) / key.number("GROUP"), 1);
  Workload workload = attention_workload(key, static_cast<int>(kv_heads), keys);
  workload.op = "flash";
  workload.sequences = {{std::max<std::int64_t>(queries, 1), std::max<std::int64_t>(keys, 1)}};
  workload.features.packed = key.number("PACKED") != 0;
  return make_trial<FlashTrial>(runtime, workload, stream);
}

CatalogEntry flash_entry() {
  return {&flash_kernel().operation(),
          [](const Workload& workload, const Limits& limits) {
            return reachable_keys(shape_of(workload), limits);
          },
          make_trial<FlashTrial>};
}

}  // namespace nereid
