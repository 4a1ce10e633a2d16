#include <algorithm>

#include "operations/built_in.hpp"
#include "operations/trials/trial_parts.hpp"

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

class FlashTrial final : public AttentionTrial<FlashArgs> {
 public:
  FlashTrial(Runtime& runtime, const Workload& workload, Stream stream)
      : AttentionTrial(runtime, stream) {
    const FlashShape shape = shape_of(workload);
    std::ignore =
        reachable_keys(shape, {1, 1});  // It refuses a shape before memory is spent on it.
    const std::int64_t copies = workload.copies();
    const std::int64_t batch = workload.batch();
    Sequence lengths = workload.sequences[0];
    FlashArgs call{.causal = shape.causal, .scale = shape.scale};
    if (shape.packed) {
      call.query_offsets = offsets(workload, &Sequence::queries, lengths.queries);
      call.key_offsets = offsets(workload, &Sequence::keys, lengths.keys);
    }
    const auto axes = [&](std::int64_t tokens, int heads, int dim) {
      return shape.packed ? Workspace::Shape{copies, tokens, heads, dim}
                          : Workspace::Shape{copies, batch, tokens, heads, dim};
    };
    call.q = random_rows(workspace_, workload, shape.dtype,
                         axes(lengths.queries, shape.q_heads, shape.head_dim));
    call.k = random_rows(workspace_, workload, shape.dtype,
                         axes(lengths.keys, shape.kv_heads, shape.head_dim));
    call.v = random_rows(workspace_, workload, shape.dtype,
                         axes(lengths.keys, shape.kv_heads, shape.value_dim));
    call.out = workspace_.poisoned(out_dtype_of(workload),
                                   axes(lengths.queries, shape.q_heads, shape.value_dim));
    call.lse = workspace_.poisoned(
        Dtype::f32, shape.packed ? Workspace::Shape{copies, lengths.queries, shape.q_heads}
                                 : Workspace::Shape{copies, batch, shape.q_heads, lengths.queries});
    call.scoring = make_scoring(workspace_, workload);
    call.scales = make_scales(workspace_, workload);
    add_copies(call, {&call.q, &call.k, &call.v, &call.out, &call.lse});
  }

  [[nodiscard]] Key key() const override { return key_of(args(nullptr)); }

  void launch(const Config* config, std::size_t copy, Stream stream) override {
    flash_attention(workspace_.runtime(), args(config, copy), stream);
  }

 private:
  Tensor offsets(const Workload& workload, std::int64_t Sequence::* length, std::int64_t& total) {
    std::vector<double> starts = {0};
    for (const Sequence& sequence : workload.sequences)
      starts.push_back(starts.back() + static_cast<double>(sequence.*length));
    total = static_cast<std::int64_t>(starts.back());
    return workspace_.filled(Dtype::i32, {std::ssize(starts)}, starts);
  }
};

}  // namespace

AttentionReference reference_for(const Workspace& workspace, const FlashArgs& args,
                                 const AttentionReference::HostFunction& function) {
  const auto queries = workspace.download(args.query_offsets).integers();
  const auto keys = workspace.download(args.key_offsets).integers();
  const bool packed = !queries.empty();
  std::vector<AttentionReference::Sequence> sequences(packed ? queries.size() - 1 : args.q.size(0));
  for (std::int64_t i = 0; i < std::ssize(sequences); ++i) {
    sequences[i] = {i, 0, args.q.size(1), args.k.size(1)};
    if (packed) sequences[i] = {0, queries[i], queries[i + 1] - queries[i], keys[i + 1] - keys[i]};
  }
  const auto reader = [&](const Tensor& tensor) {
    return [&, host = workspace.download(batched(tensor, 4))](auto sequence, auto token, auto head,
                                                              auto row) {
      host.read_row({sequences[sequence].batch, (packed ? keys[sequence] : 0) + token, head}, row);
    };
  };
  return {workspace,
          {.q = batched(args.q, 4),
           .out = batched(args.out, 4),
           .kv_heads = batched(args.k, 4).size(2),
           .sequences = sequences,
           .read_key = reader(args.k),
           .read_value = reader(args.v),
           .causal = args.causal,
           .scale = args.scale,
           .scoring = args.scoring,
           .scales = args.scales,
           .function = function}};
}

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
