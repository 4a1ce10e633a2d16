#include <algorithm>
#include <bit>

#include "autotune/runtime_state.hpp"
#include "kernel_templates/attention/mainloop_sizes.h"
#include "operations/flash/operation.hpp"
#include "operations/flash/tiling.hpp"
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

  [[nodiscard]] Key key() const override {
    return key_of(workspace_.runtime(), args(nullptr, 0), workspace_.stream());
  }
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

/// Some of the multiples of `unit` that round up to `top`, from the highest down.
std::vector<std::int64_t> sizes_under(std::int64_t top, std::int64_t unit, std::int64_t most) {
  const std::int64_t step = hw::ceil_div(top, 2 * unit * most) * unit;
  std::vector<std::int64_t> sizes;
  for (std::int64_t size = top / unit * unit; 2 * size > top; size -= step) sizes.push_back(size);
  return sizes;
}

/// The largest call that has the key. If none has its height, the largest that has the rest.
Tiling call_for(const Key& key, int multiprocessors) {
  const int group = key.constant("GROUP");
  const Tiling top = {
      .head_dim = key.number("HEAD_DIM"),
      .value_dim = key.number("VALUE_DIM"),
      .q_heads =
          std::max<std::int64_t>(key.number("rows") / key.number("queries") / group, 1) * group,
      .gqa_heads = kernel::gqa_packing(group),
      .causal = key.number("CAUSAL") != 0,
      .packed = key.number("PACKED") != 0,
      .sequences = 1,
      .queries = key.number("queries"),
      .keys = key.number("keys"),
      .multiprocessors = multiprocessors};
  const auto wanted = static_cast<unsigned>(key.number("height"));
  if (wanted == 1) return top;
  Tiling call = top;
  for (const std::int64_t keys : sizes_under(top.keys, 1, 8)) {
    for (const std::int64_t queries : sizes_under(top.queries, 1, 64)) {
      for (const std::int64_t rows : sizes_under(key.number("rows"), queries * group, 16)) {
        call.keys = top.keys == top.queries ? queries : keys;
        call.queries = queries;
        call.q_heads = rows / queries;
        if (std::bit_ceil<unsigned>(call.best_height()) == wanted) return call;
      }
    }
  }
  return top;
}

}  // namespace

std::unique_ptr<Trial> flash_trial(Runtime& runtime, const Key& key, Stream stream) {
  const Tiling call = call_for(key, runtime.state().dispatcher(stream).multiprocessors());
  Workload workload =
      attention_workload(key, static_cast<int>(call.q_heads / key.number("GROUP")), call.keys);
  workload.op = "flash";
  workload.sequences = {{call.queries, call.keys}};
  workload.features.packed = call.packed;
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
