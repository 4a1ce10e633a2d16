#include "tools/nereid/readers/model/layers.hpp"

#include <algorithm>
#include <utility>

#include "support/dtype.hpp"
#include "support/fail.hpp"
#include "support/files.hpp"
#include "tools/nereid/readers/model/rotary.hpp"

namespace nereid::cli {
namespace {

Dtype dtype_of(const ModelSettings& model) {
  const std::string name = model.text("dtype");
  if (name.empty()) return Dtype::bf16;
  for (const Dtype dtype : {Dtype::bf16, Dtype::f16, Dtype::f32}) {
    if (find_dtype(name) == dtype) return dtype;
  }
  fail(ErrorCode::bad_file, "its dtype is '{:.80}', not bfloat16, float16 or float32", name);
}

bool is_causal(const ModelSettings& model) {
  // A model that writes about pictures may see those both ways, but still decodes.
  if (model.has("vision_config")) return true;
  if (model.equals("use_bidirectional_attention", "true") ||
      model.equals("use_bidirectional_attention", R"("all")"))
    return false;
  return model.flag("is_causal").value_or(!is_encoder(model) || model.is_on("is_decoder"));
}

/// The sizes of one layer's heads, over all GPUs.
class Heads {
 public:
  Heads(const ModelSettings& layer, Reach reach) : layer_(layer), reach_(reach) {}

  [[nodiscard]] int queries() const {
    if (const auto own = own_count("num_attention_heads")) return *own;
    if (!layer_.is_on("queries_have_experts")) return layer_.required_count("num_attention_heads");
    const std::int64_t heads = std::int64_t{layer_.required_count("num_key_value_heads")} *
                               layer_.required_count("num_experts_per_tok");
    require(std::in_range<int>(heads), "num_experts_per_tok gives it {} heads", heads);
    return static_cast<int>(heads);
  }

  [[nodiscard]] int keys() const {
    if (const auto own = own_count("num_key_value_heads")) return *own;
    if (takes_global_sizes() && layer_.is_on("attention_k_eq_v")) {
      if (const auto global = layer_.count("num_global_key_value_heads")) return *global;
    }
    if (const auto group = layer_.count("n_heads_in_group")) {
      require(queries() % *group == 0, "n_heads_in_group is {}, which does not divide {} heads",
              *group, queries());
      return queries() / *group;
    }
    if (layer_.is_on("multi_query") && !layer_.is_on("new_decoder_architecture"))
      return layer_.count("multi_query_group_num").value_or(1);
    if (layer_.equals("attn_type", R"("multiquery_attention")")) return 1;
    // MLA projects a key for each query head.
    if (layer_.has("qk_nope_head_dim")) return queries();
    const int heads = layer_.count("num_key_value_heads").value_or(queries());
    return reach_ == Reach::sliding && layer_.is_on("windows_double_kv_heads") ? 2 * heads : heads;
  }

  [[nodiscard]] int head_dim() const {
    if (const auto plain = layer_.count("qk_nope_head_dim"))
      return *plain + layer_.required_count("qk_rope_head_dim");
    if (const auto own = own_count("head_dim")) return *own;
    if (const auto global = layer_.count("global_head_dim"); global && takes_global_sizes())
      return *global;
    if (const auto given = layer_.count("head_dim")) return *given;
    return share_of_hidden_size();
  }

  [[nodiscard]] int value_dim() const {
    if (const auto own = own_count("v_head_dim")) return *own;
    if (const auto given = layer_.count("v_head_dim")) return *given;
    return layer_.has("qk_nope_head_dim") ? share_of_hidden_size() : head_dim();
  }

 private:
  [[nodiscard]] std::optional<int> own_count(const std::string& name) const {
    if (const auto listed = layer_.count(name + "_per_layer")) return listed;
    return reach_ == Reach::sliding ? layer_.count("swa_" + name) : std::nullopt;
  }

  /// Gemma 4's earlier files have these, and its later ones `per_layer_config`.
  [[nodiscard]] bool takes_global_sizes() const {
    return reach_ == Reach::full && !layer_.has("per_layer_config") &&
           !layer_.is_null("per_layer_config");
  }

  [[nodiscard]] int share_of_hidden_size() const {
    const int hidden =
        layer_.required_count("hidden_size") * (layer_.is_on("doubles_hidden_size") ? 2 : 1);
    require(hidden % queries() == 0,
            "it gives no head_dim, and {} heads do not divide a size of {}", queries(), hidden);
    return hidden / queries();
  }

  const ModelSettings& layer_;
  Reach reach_;
};

LayerShape layer_of(const ModelSettings& layer, int index, const LayerType& type, int gpus) {
  const Heads heads(layer, type.reach);
  const int q_heads = heads.queries();
  const int kv_heads = heads.keys();
  require(q_heads % kv_heads == 0,
          "num_attention_heads and num_key_value_heads do not fit: {} query heads are no multiple "
          "of {} KV heads",
          q_heads, kv_heads);
  require(gpus >= 1 && q_heads % gpus == 0 && (kv_heads % gpus == 0 || gpus % kv_heads == 0),
          "its {} query heads and {} KV heads cannot be split evenly over {} GPUs", q_heads,
          kv_heads, gpus);
  const bool slides = type.reach == Reach::sliding;
  LayerShape shape{
      .q_heads = q_heads / gpus,
      .kv_heads = std::max(kv_heads / gpus, 1),
      .head_dim = heads.head_dim(),
      .value_dim = heads.value_dim(),
      .window = slides ? window_of(layer) : 0,
      .chunk = type.reach == Reach::chunked ? layer.count("attention_chunk_size").value_or(0) : 0,
      .kv_lora_rank = layer.count("kv_lora_rank", 0).value_or(0),
      .soft_cap = layer.number("attn_logit_softcapping").value_or(0),
      .sinks = layer.is_on(slides ? "add_swa_attention_sink_bias" : "add_full_attention_sink_bias"),
      .alibi = has_alibi(layer)};
  if (shape.kv_lora_rank != 0) {
    shape.mla_head_dim = shape.kv_lora_rank + layer.count("qk_rope_head_dim", 0).value_or(0);
  }
  shape.rotary = rotary_of(layer, index, type, shape);
  shape.qk_norm = layer.is_on("use_qk_norm") && (shape.rotary || !layer.is_on("norms_need_rotary"));
  return shape;
}

}  // namespace

ModelShape parse_model(std::string text, int tensor_parallel) {
  const ModelSettings settings(std::move(text));
  require(!settings.is_on("is_encoder_decoder"),
          "is_encoder_decoder is set; give an encoder-decoder model's shapes in a workloads file");
  ModelShape model{.layers = {},
                   .dtype = dtype_of(settings),
                   .is_causal = is_causal(settings),
                   .max_length = settings.count("max_position_embeddings", -1).value_or(0)};
  if (model.max_length <= 0) model.max_length = 1 << 20;
  const std::vector<LayerType> types = layer_types_of(settings);
  for (int index = 0; index < std::ssize(types); ++index) {
    const LayerType& type = types[index];
    if (type.reach == Reach::none) continue;
    const LayerShape layer =
        layer_of(settings.of_layer_type(type.name).of_layer(index), index, type, tensor_parallel);
    if (std::ranges::count(model.layers, layer) == 0) model.layers.push_back(layer);
  }
  require(!model.layers.empty(), "none of its layer_types has attention");
  return model;
}

ModelShape read_model(const std::string& path, int tensor_parallel) {
  namespace fs = std::filesystem;
  const fs::path file = fs::is_directory(path) ? fs::path(path) / "config.json" : fs::path(path);
  auto text = read_file(file);
  if (!text) fail(ErrorCode::bad_file, "there is no file {}", file.string());
  try {
    return parse_model(std::move(*text), tensor_parallel);
  } catch (const Error& error) {
    fail(ErrorCode::bad_file, "{}: {}", file.string(), error.what());
  }
}

}  // namespace nereid::cli
