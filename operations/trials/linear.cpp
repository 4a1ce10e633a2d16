#include "operations/trials/linear.hpp"

#include <algorithm>
#include <cmath>
#include <random>

#include "operations/linear/format.hpp"
#include "operations/linear/operation.hpp"
#include "operations/trials/trial_parts.hpp"

namespace nereid {
namespace {

std::vector<int> g_idx_of(const LinearFeatures& layer) {
  check_linear_sizes(layer.inputs, layer.outputs, layer.bits);
  std::vector<int> g_idx(layer.inputs);
  for (int input = 0; input < layer.inputs; ++input) g_idx[input] = input / layer.group_size;
  if (layer.act_order) std::ranges::shuffle(g_idx, std::mt19937_64(layer.inputs));
  return g_idx;
}

int symmetric_zero(int bits) { return (1 << (bits - 1)) - 1; }

class LinearTrial final : public CallTrial<LinearArgs> {
 public:
  LinearTrial(Runtime& runtime, const Workload& workload, Stream stream)
      : CallTrial(runtime, stream), tensors_(random_gptq(workspace_, workload.linear)) {
    const PackedFormat format = packed_format(runtime, tensors_, {workload.linear.bits}, stream);
    const auto bytes = static_cast<std::int64_t>(packed_bytes(format));
    const std::int64_t copies = workload.copies();
    const std::int64_t rows = workload.query_tokens();
    LinearArgs call = {
        .x = random_rows(workspace_, workload, workload.dtype, {copies, rows, format.inputs}),
        .weights = {workspace_.poisoned(Dtype::i8, {copies, hw::round_up<std::int64_t>(bytes, 256)})
                        .slice(1, 0, bytes),
                    format},
        .out = workspace_.poisoned(workload.dtype, {copies, rows, format.outputs})};
    if (workload.linear.bias) call.bias = workspace_.normal(Dtype::f16, {format.outputs});
    if (format.reordered != 0 || workload.features.strided)
      call.workspace = workspace_.poisoned(workload.dtype, {rows, format.depth});
    add_copies(call, {&call.x, &call.weights.data, &call.out});
    pack_weights(runtime, tensors_, args(nullptr).weights, stream);
    for (std::int64_t copy = 1; copy < copies; ++copy)
      workspace_.copy(args(nullptr, copy).weights.data, args(nullptr).weights.data);
  }

  [[nodiscard]] Key key() const override { return key_of(args(nullptr)); }

  void launch(const Config* config, std::size_t copy, Stream stream) override {
    quantized_linear(workspace_.runtime(), args(config, copy), stream);
  }

  Accuracy check(const Config* config) override {
    const LinearArgs first = args(config);
    workspace_.poison(first.out);
    launch(config, 0, workspace_.stream());
    if (!reference_) {
      reference_.emplace(workspace_, tensors_, GptqSettings{first.weights.format.bits}, first.x,
                         first.bias);
    }
    return reference_->compare(workspace_, first.out);
  }

 private:
  GptqTensors tensors_;
  std::optional<LinearReference> reference_;  // It is computed once, for all configs.
};

}  // namespace

LinearShape linear_shape_of(const Workload& workload) {
  const LinearFeatures& layer = workload.linear;
  const std::vector<int> g_idx = g_idx_of(layer);
  const PackedFormat given = {.inputs = layer.inputs,
                              .outputs = layer.outputs,
                              .bits = layer.bits,
                              .groups = hw::ceil_div(layer.inputs, layer.group_size),
                              .common_zero = layer.asymmetric ? -1 : symmetric_zero(layer.bits),
                              .zero_offset = 1};
  return {workload.dtype, choose_packing(given, g_idx).format, workload.features.strided};
}

GptqTensors random_gptq(Workspace& workspace, const LinearFeatures& layer) {
  const std::vector<int> g_idx = g_idx_of(layer);
  const int per_word = 32 / layer.bits;
  const int groups = hw::ceil_div(layer.inputs, layer.group_size);
  std::mt19937 random(layer.inputs + layer.outputs);
  const auto drawn = [&](const auto& draw) {
    constexpr int prime_period = 10007;
    std::vector<double> values(prime_period);
    std::ranges::generate(values, draw);
    return values;
  };
  const auto word = [&] { return static_cast<int>(random()); };
  const auto zeros = [&] {
    const hw::u32 ones = ~0U / ((1U << layer.bits) - 1);
    return layer.asymmetric ? word() : static_cast<int>(ones * symmetric_zero(layer.bits));
  };
  const auto scale = [&] {
    return std::ldexp(std::uniform_real_distribution(0.05, 0.2)(random), -layer.bits);
  };
  return {workspace.filled(Dtype::i32, {layer.inputs / per_word, layer.outputs}, drawn(word)),
          workspace.filled(Dtype::i32, {groups, layer.outputs / per_word}, drawn(zeros)),
          workspace.filled(Dtype::f16, {groups, layer.outputs}, drawn(scale)),
          workspace.filled(Dtype::i32, {layer.inputs},
                           std::vector<double>(g_idx.begin(), g_idx.end()))};
}

std::unique_ptr<Trial> linear_trial(Runtime& runtime, const Key& key, Stream stream) {
  constexpr std::int64_t rows_that_fill_any_gpu = 8192;
  const std::int64_t rows = std::min(key.number("rows"), rows_that_fill_any_gpu);
  const Workload workload{.op = "linear",
                          .dtype = key.dtype("DTYPE"),
                          .sequences = {{rows, rows}},
                          .linear = {.inputs = key.constant("DEPTH"),
                                     .outputs = key.constant("OUTPUTS"),
                                     .bits = key.constant("BITS"),
                                     .group_size = key.constant("GROUP_SIZE"),
                                     .asymmetric = key.constant("HAS_ZEROS") != 0}};
  return make_trial<LinearTrial>(runtime, workload, stream);
}

CatalogEntry linear_entry() {
  return {&linear_kernel().operation(),
          [](const Workload& workload, const Limits& limits) {
            return reachable_keys(linear_shape_of(workload), limits);
          },
          make_trial<LinearTrial>};
}

}  // namespace nereid
