#include "operations/trials/trial_parts.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <random>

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

PagedShape paged_shape_of(const Workload& workload) {
  return {.dtype = workload.dtype,
          .q_heads = workload.q_heads,
          .kv_heads = workload.kv_heads,
          .head_dim = workload.head_dim,
          .page_size = workload.page_size,
          .kv_dtype = workload.kv_dtype,
          .value_dim = workload.value_width(),
          .shared_prefixes = workload.shared_prefix != 0 || workload.features.find_prefixes,
          .scale = workload.features.scale,
          .ragged = workload.features.packed || workload.features.tree ||
                    workload.query_tokens() != workload.batch(),
          .causal = workload.causal,
          .tree_mask = workload.features.tree,
          .batch_invariant = workload.features.batch_invariant,
          .scoring = scoring_shape(workload.features),
          .strided = workload.features.strided};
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

RopeArgs make_angles(Workspace& workspace, const RopeShape& shape, std::int64_t tokens) {
  constexpr std::int64_t context_length = 4096;
  RopeArgs args;
  const int axes = shape.position_axes;
  const int pairs = shape.rotary_dim / 2;
  std::vector<double> positions(std::min(axes * tokens, context_length));
  std::iota(positions.begin(), positions.end(), context_length - std::ssize(positions));
  args.positions = workspace.filled(Dtype::i64, {axes, tokens}, positions);
  args.rotary_dim = shape.rotary_dim;
  args.pairing = shape.pairing;
  for (int pair = 0; pair < pairs && axes > 1; ++pair) ++args.sections.pairs[pair % axes];
  if (shape.table_dtype) {
    args.cos = workspace.normal(*shape.table_dtype, {context_length, pairs}, 0.5);
    args.sin = workspace.normal(*shape.table_dtype, {context_length, pairs}, 0.5);
  }
  return args;
}

Tensor random_rows(Workspace& workspace, const Workload& workload, Dtype dtype,
                   Workspace::Shape shape) {
  const std::int64_t width = shape.back();
  if (workload.features.strided) ++shape.back();
  return workspace.normal(dtype, shape, dtype == Dtype::i8 ? int8_deviation : 1)
      .slice(static_cast<int>(shape.size()) - 1, shape.back() - width, shape.back());
}

std::vector<double> shuffled_pages(std::int64_t count) {
  std::vector<double> pages(count);
  std::iota(pages.begin(), pages.end(), 0);
  std::ranges::shuffle(pages, std::mt19937_64(count));
  return pages;
}

}  // namespace nereid
