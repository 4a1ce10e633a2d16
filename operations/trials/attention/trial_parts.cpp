#include "operations/trials/attention/trial_parts.hpp"

#include <algorithm>
#include <array>

namespace nereid {

constexpr double int8_deviation = 20;

Workload attention_workload(const Key& key, int kv_heads, std::int64_t keys) {
  require_supported(key.number("FUNCTION") == 0,
                    "a call with a score function cannot be tuned, since its tensors cannot be "
                    "made up; pass a config");
  const auto on = [&](const char* name) { return key.at(name) != Constant{0}; };
  return {.dtype = key.dtype("DTYPE"),
          .kv_dtype = key.dtype("KV_DTYPE"),
          .q_heads = kv_heads * key.constant("GROUP"),
          .kv_heads = kv_heads,
          .head_dim = key.constant("HEAD_DIM"),
          .causal = on("CAUSAL"),
          .value_dim = key.constant("VALUE_DIM"),
          .features = {.window = on("WINDOW") ? keys / 2 : -1,
                       .soft_cap = on("SOFT_CAP") ? 30.0 : 0.0,
                       .alibi = on("ALIBI"),
                       .sinks = on("SINKS"),
                       .mask = on("MASK"),
                       .bias = on("BIAS") ? std::optional(key.dtype("BIAS")) : std::nullopt,
                       .out_dtype = key.dtype("OUT_DTYPE"),
                       .scale = on("SCALE_FIRST") ? std::optional(-0.1) : std::nullopt,
                       .strided = on("STRIDED")}};
}

Scoring scoring_shape(const AttentionFeatures& features) {
  const auto empty_if = [](bool on, Dtype dtype) {
    return on ? Tensor(nullptr, dtype, {0}) : Tensor();
  };
  return {.soft_cap = features.soft_cap,
          .alibi_slopes = empty_if(features.alibi, Dtype::f32),
          .bias = empty_if(features.bias.has_value(), features.bias.value_or(Dtype::f32)),
          .mask = empty_if(features.mask, Dtype::boolean),
          .window = {.left = features.window},
          .sinks = empty_if(features.sinks, Dtype::f32)};
}

Scoring make_scoring(Workspace& workspace, const Workload& workload) {
  const Workspace::Shape scores = {
      1, 1, std::ranges::max(workload.sequences, {}, &Sequence::queries).queries,
      std::ranges::max(workload.sequences, {}, &Sequence::keys).keys};
  Scoring scoring = scoring_shape(workload.features);
  if (scoring.alibi_slopes)
    scoring.alibi_slopes =
        workspace.filled(Dtype::f32, {workload.q_heads}, std::array{0.25, 0.03, 0.004});
  if (scoring.bias) scoring.bias = workspace.normal(scoring.bias.dtype(), scores);
  if (scoring.mask)
    scoring.mask =
        workspace.filled(Dtype::boolean, scores, std::array{1.0, 1.0, 0.0, 1.0, 0.0, 1.0, 1.0});
  if (scoring.sinks) scoring.sinks = workspace.normal(Dtype::f32, {workload.q_heads}, 3);
  return scoring;
}

Scales make_scales(Workspace& workspace, const Workload& workload) {
  const auto for_dtype = [&](Dtype dtype, std::array<double, 3> values) {
    for (double& value : values) value /= dtype == Dtype::i8 ? int8_deviation : 1;
    return size_of(dtype) == 1 ? workspace.filled(Dtype::f32, {workload.kv_heads}, values)
                               : Tensor();
  };
  return {for_dtype(workload.dtype, {1.25, 0.75, 1}), for_dtype(workload.kv_dtype, {0.7, 1.3, 1.1}),
          for_dtype(workload.kv_dtype, {0.5, 1.5, 0.9})};
}

Tensor random_rows(Workspace& workspace, const Workload& workload, Dtype dtype,
                   Workspace::Shape shape) {
  const std::int64_t width = shape.back();
  if (workload.features.strided) ++shape.back();
  return workspace.normal(dtype, shape, dtype == Dtype::i8 ? int8_deviation : 1)
      .slice(static_cast<int>(shape.size()) - 1, shape.back() - width, shape.back());
}

}  // namespace nereid
