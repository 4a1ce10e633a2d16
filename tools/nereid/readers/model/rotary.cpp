#include "tools/nereid/readers/model/rotary.hpp"

#include <algorithm>

#include "support/fail.hpp"

namespace nereid::cli {
namespace {

bool model_rotates(const ModelSettings& layer) {
  if (const auto stated = layer.flag("use_rope")) return *stated;
  const std::string type = layer.text("position_embedding_type");
  // Early Llama files name no rotary setting, so a model has rotary unless it is known not to.
  if (type.empty())
    return !is_encoder(layer) || layer.has("rope_theta") || layer.has("rope_parameters");
  if (type.starts_with("rope") || type == "rotary") return true;
  const std::initializer_list<std::string_view> others = {
      "absolute", "learned", "learned_absolute", "relative_key", "relative_key_query", "nope",
      "none",     "alibi"};
  require(std::ranges::count(others, type) != 0,
          "position_embedding_type is '{:.80}', which Nereid does not know", type);
  return false;
}

bool is_in_dense_prefix(const ModelSettings& layer, int index) {
  if (layer.count("prefix_dense_sliding_window_pattern") != 1) return false;
  if (layer.has("mlp_layer_types")) return layer.text("mlp_layer_types") == "dense";
  return index < layer.count("first_k_dense_replace", 0).value_or(0);
}

bool layer_rotates(const ModelSettings& layer, int index, const LayerType& type, bool slides) {
  if (skips_rotary(layer, index) || layer.number("layer_rope_theta") == 0) return false;
  if (layer.is_on("null_rope_is_none") && (layer.is_null("rope_theta") || layer.is_null(type.name)))
    return false;
  return slides || !layer.is_on("only_windows_rotate") || is_in_dense_prefix(layer, index);
}

int rotary_dim_of(const ModelSettings& layer, int head_dim) {
  if (const auto given = layer.count("rotary_dim")) return *given;
  // Proportional rotary rotates whole heads, though some pairs by no angle.
  if (layer.text("rope_type") == "proportional") return head_dim;
  const double share = layer.number("partial_rotary_factor").value_or(1);
  require(share >= 0 && share <= 1, "partial_rotary_factor is {}, not from 0 to 1", share);
  const int dim = static_cast<int>(share * head_dim);
  return std::min(dim + dim % 2, head_dim);  // Half a pair gets a frequency too.
}

int position_axes_of(const ModelSettings& layer) {
  const auto axes = static_cast<int>(layer.counts("mrope_section").size());
  require(axes <= RopeSections::max_axes, "mrope_section has {} axes, and {} are the most", axes,
          RopeSections::max_axes);
  if (axes != 0) return axes;
  const bool is_multimodal = layer.is_on("use_mrope") || layer.text("rope_type") == "mrope" ||
                             layer.equals("type", R"("mrope")");
  return is_multimodal ? 3 : 1;
}

}  // namespace

std::optional<LayerRotary> rotary_of(const ModelSettings& layer, int index, const LayerType& type,
                                     const LayerShape& shape) {
  if (shape.alibi || !model_rotates(layer) || !layer_rotates(layer, index, type, shape.window != 0))
    return std::nullopt;
  const int apart = layer.count("qk_rope_head_dim", 0).value_or(0);
  // DeepSeek-V4, whose heads have no qk_nope_head_dim, goes by the factor if there is one.
  const bool has_factor = layer.has("partial_rotary_factor") && !layer.has("qk_nope_head_dim");
  const int dim = apart != 0 && !has_factor ? apart : rotary_dim_of(layer, shape.head_dim);
  require(dim <= shape.head_dim, "its rotary_dim of {} exceeds its head_dim of {}", dim,
          shape.head_dim);
  if (dim == 0) return std::nullopt;
  const bool is_implied = (apart != 0 && !layer.is_null("rope_interleave")) ||
                          !layer.flag("is_neox_style").value_or(true) ||
                          layer.text("position_embedding_type") == "rope_gptj";
  const bool is_interleaved = layer.flag("rope_interleave").value_or(is_implied);
  return LayerRotary{dim, is_interleaved ? Pairing::interleaved : Pairing::half_split,
                     position_axes_of(layer), apart != 0};
}

bool has_alibi(const ModelSettings& layer) {
  return layer.flag("alibi").value_or(layer.text("position_embedding_type") == "alibi");
}

}  // namespace nereid::cli
