#include "tools/nereid/readers/model/layer_types.hpp"

#include <algorithm>

#include "support/fail.hpp"

namespace nereid::cli {
namespace {

Reach reach_of(const std::string& type) {
  const auto is_one_of = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, type) != 0;
  };
  if (is_one_of({"linear_attention", "mamba", "conv", "recurrent", "moe", "mlp"}))
    return Reach::none;
  if (is_one_of({"full_attention", "attention", "global", "hybrid", "deepseek_sparse_attention",
                 "qwen_sparse_attention", "minimax_m3_sparse"}))
    return Reach::full;
  if (is_one_of({"sliding_attention", "local", "hybrid_sliding", "compressed_sparse_attention",
                 "heavily_compressed_attention"}))
    return Reach::sliding;
  require(type == "chunked_attention", "layer_types has '{:.80}', which Nereid does not know",
          type);
  return Reach::chunked;
}

bool slides_by_pattern(const ModelSettings& layer, int index) {
  if (layer.is_text("sliding_window_pattern")) {
    const std::string letters = layer.text("sliding_window_pattern");
    require(!letters.empty() && letters.size() <= ModelSettings::max_layers &&
                letters.find_first_not_of("LG") == std::string::npos,
            "sliding_window_pattern is '{:.80}', not a number or letters such as LLLG", letters);
    return letters[index % letters.size()] == 'L';
  }
  const int period = layer.required_count("sliding_window_pattern");
  return (index + (layer.is_on("pattern_starts_full") ? 0 : 1)) % period != 0;
}

bool slides(const ModelSettings& layer, int index) {
  if (window_of(layer) == 0) return false;
  if (const auto marked = layer.count("hybrid_layer_pattern", 0)) return *marked != 0;
  if (layer.has("local_layer_ids"))
    return std::ranges::count(layer.counts("local_layer_ids"), index) != 0;
  const std::string rule = layer.text("sliding_layers");
  if (rule == "unrotated") return skips_rotary(layer, index);
  if (const auto bound = layer.count("max_window_layers", 0))
    return rule == "even_below_max" ? index % 2 == 0 && index < *bound : index >= *bound;
  return !layer.has("sliding_window_pattern") || slides_by_pattern(layer, index);
}

std::string unlisted_type(const ModelSettings& layer, int index) {
  if (layer.is_on("no_op") || layer.is_on("replace_with_linear")) return "mlp";
  if (slides(layer, index)) return "sliding_attention";
  const bool is_chunked = layer.has("attention_chunk_size") && !skips_rotary(layer, index);
  return is_chunked ? "chunked_attention" : "full_attention";
}

}  // namespace

std::vector<LayerType> layer_types_of(const ModelSettings& model) {
  const std::vector<std::string> listed = model.texts("layer_types");
  // With no count, this many show each kind that a rule gives.
  const std::int64_t layers =
      listed.empty() ? model.count("num_hidden_layers").value_or(256) : std::ssize(listed);
  require(layers <= ModelSettings::max_layers, "it has {} layers, and {} are the most", layers,
          ModelSettings::max_layers);
  std::vector<LayerType> types;
  for (int index = 0; index < layers; ++index) {
    const ModelSettings layer = model.of_layer(index);
    const std::string name = listed.empty() ? unlisted_type(layer, index) : listed[index];
    const Reach reach = reach_of(name);
    const bool slides_anyway = reach == Reach::full && layer.text("sliding_layers") == "all";
    types.push_back({name, slides_anyway ? Reach::sliding : reach});
  }
  return types;
}

bool is_encoder(const ModelSettings& model) {
  const bool reads_pictures = model.has("patch_size") && !model.has("vocab_size");
  const auto is_encoders_task = [](const std::string& name) {
    return name.ends_with("ForMaskedLM") || name.ends_with("ForCTC");
  };
  if (std::ranges::any_of(model.texts("architectures"), is_encoders_task)) return true;
  return model.is_on("is_encoder") || model.text("model_type").ends_with("bert") ||
         (reads_pictures && !model.has("vision_config"));
}

int window_of(const ModelSettings& layer) {
  if (!layer.flag("use_sliding_window").value_or(true)) return 0;
  if (const auto window = layer.count("sliding_window", -1)) return std::max(*window, 0);
  if (layer.is_null("sliding_window")) return 0;
  const int both_sides = std::max(layer.count("local_attention", -1).value_or(0), 0);
  return layer.is_on("halves_local_attention") ? both_sides / 2 : both_sides;
}

bool skips_rotary(const ModelSettings& layer, int index) {
  // Despite the name, 1 marks a layer that has rotary.
  if (const auto rotates = layer.count("no_rope_layers", 0)) return *rotates == 0;
  const auto interval = layer.count("no_rope_layer_interval");
  return interval && (index + 1) % *interval == 0;
}

}  // namespace nereid::cli
