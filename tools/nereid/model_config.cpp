#include "tools/nereid/model_config.hpp"

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

#include "support/fail.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace nereid::cli {
namespace {

using nlohmann::json;
using Names = std::initializer_list<const char*>;

/// A nested config leaves out what equals its family's own default.
constexpr const char* family_defaults = R"({
  "llama": {"hidden_size": 4096, "num_attention_heads": 32},
  "mistral": {"hidden_size": 4096, "num_attention_heads": 32, "num_key_value_heads": 8},
  "gemma": {"head_dim": 256},
  "gemma2": {"head_dim": 256, "num_attention_heads": 8, "num_key_value_heads": 4},
  "gemma3_text": {"head_dim": 256, "num_attention_heads": 8, "num_key_value_heads": 4},
  "chatglm": {"partial_rotary_factor": 0.5}
})";

/// Copying a value recurses as deeply as it nests.
void check_depth(const json& value, int depth = 0) {
  if (!value.is_structured()) return;
  require(depth < 32, "its values nest more than 32 deep");
  for (const json& inner : value) check_depth(inner, depth + 1);
}

/// Python writes numbers that JSON lacks. None of the settings that are read here can be one.
json parse(std::string text) {
  for (const std::string_view word : {"-Infinity", "Infinity", "NaN"}) {
    std::string mended;
    std::size_t done = 0;
    for (auto at = text.find(word); at != std::string::npos; at = text.find(word, done)) {
      mended.append(text, done, at - done).append("null");
      done = at + word.size();
    }
    text = mended.append(text, done);
  }
  json root = json::parse(text, nullptr, true, /*ignore_comments=*/true);
  check_depth(root);
  return root;
}

/// Each look-up takes the names that a setting has in various model families. Null is as absent.
class Settings {
 public:
  explicit Settings(json root) : values_(std::move(root)) {
    require(values_.is_object(), "it holds a JSON {}, not an object", values_.type_name());
    // A multimodal model keeps its language model's settings a level or two down.
    for (const char* name : {"thinker_config", "text_config", "llm_config", "language_config",
                             "attn_config", "rope_parameters"}) {
      overlay(part(name));
    }
    const json given = values_;
    overlay(json::parse(family_defaults).value(text({"model_type"}).value_or(""), json()));
    overlay(given);
  }

  /// With what the file says of one layer alone.
  [[nodiscard]] Settings of_layer(std::size_t index, const std::string& type) const {
    Settings layer = *this;
    layer.overlay(part(type.c_str()));  // It came up from rope_parameters.
    if (type == "full_attention") {
      layer.overlay({{"head_dim", part("global_head_dim")}});
      if (flag({"attention_k_eq_v"}).value_or(false))
        layer.overlay({{"num_key_value_heads", part("num_global_key_value_heads")}});
    }
    const json by_layer = part("per_layer_config");
    for (const auto& [number, own] : by_layer.items()) {
      if (parse_integer<std::size_t>(number) == index) layer.overlay(own);
    }
    return layer;
  }

  [[nodiscard]] json part(const char* name) const { return values_.value(name, json()); }
  [[nodiscard]] bool has(Names names) const { return first_of(names) != nullptr; }

  [[nodiscard]] std::optional<int> count(Names names, int least = 1) const {
    const auto value = number(names);
    if (!value) return std::nullopt;
    require(*value >= least && *value <= (1 << 30) && *value == std::floor(*value),
            "{} is {}, not a whole number from {} to 2^30", first_of(names), *value, least);
    return static_cast<int>(*value);
  }
  [[nodiscard]] int required_count(Names names) const {
    const auto value = count(names);
    if (!value) {
      fail(ErrorCode::bad_file,
           "it gives no {}. If it leaves out its family's defaults, save it whole with "
           "to_json_file(path, use_diff=False)",
           *names.begin());
    }
    return *value;
  }
  [[nodiscard]] std::optional<double> number(Names names) const {
    return get<double>(names, "a number");
  }
  [[nodiscard]] std::optional<bool> flag(Names names) const {
    return get<bool>(names, "true or false");
  }
  [[nodiscard]] std::optional<std::string> text(Names names) const {
    return get<std::string>(names, "a string");
  }
  [[nodiscard]] std::vector<std::string> texts(Names names) const {
    using Texts = std::vector<std::string>;
    return get<Texts>(names, "a list of strings").value_or(Texts());
  }

  [[nodiscard]] bool is_of_type(Names types) const {
    return std::ranges::count(types, text({"model_type"}).value_or("")) != 0;
  }

 private:
  void overlay(const json& others) {
    if (!others.is_object()) return;
    for (const auto& [name, value] : others.items()) {
      if (!value.is_null()) values_[name] = value;
    }
  }

  [[nodiscard]] const char* first_of(Names names) const {
    const auto* found =
        std::ranges::find_if(names, [&](const char* name) { return !part(name).is_null(); });
    return found == names.end() ? nullptr : *found;
  }

  template <class Value>
  [[nodiscard]] std::optional<Value> get(Names names, const char* kind) const {
    const char* name = first_of(names);
    if (name == nullptr) return std::nullopt;
    try {
      return values_.at(name).get<Value>();
    } catch (const json::type_error&) {
      fail(ErrorCode::bad_file, "{} is {}, not {}", name, values_.at(name).dump(), kind);
    }
  }

  json values_;
};

Dtype dtype_of(const Settings& settings) {
  const std::string name = settings.text({"dtype", "torch_dtype"}).value_or("bfloat16");
  if (name == "float16") return Dtype::f16;
  if (name == "float32") return Dtype::f32;
  require(name == "bfloat16", "its dtype is '{}', not bfloat16, float16 or float32", name);
  return Dtype::bf16;
}

bool is_encoder(const Settings& settings) {
  // A model that writes about pictures may see those both ways, but still decodes.
  if (settings.has({"vision_config"})) return false;
  const json both_ways = settings.part("use_bidirectional_attention");
  if (both_ways == true || both_ways == "all") return true;
  if (settings.has({"patch_size"}) && !settings.has({"vocab_size"})) return true;
  if (const auto causal = settings.flag({"is_causal"})) return !*causal;
  const bool in_family = settings.text({"model_type"}).value_or("").ends_with("bert") ||
                         settings.is_of_type({"roberta", "xlm-roberta", "electra", "mpnet", "esm"});
  return in_family && !settings.flag({"is_decoder"}).value_or(false);
}

int kv_heads_of(const Settings& settings, int q_heads) {
  const bool shares_one = settings.flag({"multi_query"}).value_or(false) &&
                          !settings.flag({"new_decoder_architecture"}).value_or(false);
  if (shares_one) return 1;
  if (settings.flag({"multi_query_attention"}).value_or(false))
    return settings.required_count({"multi_query_group_num"});
  return settings.count({"num_key_value_heads", "num_kv_heads", "n_head_kv", "kv_n_heads"})
      .value_or(q_heads);
}

int head_dim_of(const Settings& settings, int q_heads) {
  if (settings.has({"qk_nope_head_dim"})) {
    return settings.required_count({"qk_nope_head_dim"}) +
           settings.required_count({"qk_rope_head_dim"});
  }
  if (const auto given = settings.count({"head_dim"})) return *given;
  const int hidden = settings.required_count({"hidden_size", "n_embd", "d_model", "dim"});
  require(hidden % q_heads == 0, "it gives no head_dim, and {} heads do not divide a size of {}",
          q_heads, hidden);
  return hidden / q_heads;
}

Workload attention_of(const Settings& settings, int gpus) {
  const int q_heads = settings.required_count({"num_attention_heads", "n_head", "n_heads"});
  const int kv_heads = kv_heads_of(settings, q_heads);
  require(q_heads % kv_heads == 0, "its {} query heads are no multiple of its {} KV heads", q_heads,
          kv_heads);
  require(gpus >= 1 && q_heads % gpus == 0 && (kv_heads % gpus == 0 || gpus % kv_heads == 0),
          "its {} query heads and {} KV heads cannot be split evenly over {} GPUs", q_heads,
          kv_heads, gpus);
  return {.dtype = dtype_of(settings),
          .q_heads = q_heads / gpus,
          .kv_heads = std::max(kv_heads / gpus, 1),
          .head_dim = head_dim_of(settings, q_heads),
          .causal = !is_encoder(settings),
          .value_dim = settings.count({"v_head_dim"}).value_or(0),
          .features = {.soft_cap = settings.number({"attn_logit_softcapping"}).value_or(0),
                       .alibi = settings.flag({"alibi"}).value_or(settings.is_of_type({"bloom"})),
                       .sinks = settings.is_of_type({"gpt_oss"})}};
}

/// The keys that a sliding layer's query sees, or 0 if no layer slides.
int window_of(const Settings& settings) {
  if (!settings.flag({"use_sliding_window"}).value_or(true)) return 0;
  return settings.count({"sliding_window", "local_attention"}, 0).value_or(0);
}

/// Older files list none, and then each kind is given once.
std::vector<std::string> layer_types_of(const Settings& settings) {
  std::vector<std::string> listed = settings.texts({"layer_types"});
  if (!listed.empty()) return listed;
  const bool alternates =
      settings.has({"sliding_window_pattern", "max_window_layers", "global_attn_every_n_layers"}) ||
      settings.is_of_type({"gemma2", "gemma3_text", "gpt_oss"});
  if (window_of(settings) == 0) return {"full_attention"};
  if (alternates) return {"full_attention", "sliding_attention"};
  return {"sliding_attention"};
}

std::optional<RopeShape> rotary_of(const Settings& settings, const Workload& attention) {
  // Early Llama files name no rotary setting, so a decoder has rotary unless it is known not to.
  const bool has_rotary =
      attention.causal
          ? !attention.features.alibi &&
                !settings.is_of_type({"gpt2", "gpt_bigcode", "opt", "jamba"})
          : settings.has({"rope_theta", "global_rope_theta", "rope_parameters", "rotary_emb_base"});
  if (!has_rotary) return std::nullopt;

  RopeShape shape{attention.dtype, attention.q_heads, attention.kv_heads, attention.head_dim};
  // Proportional rotary rotates whole heads, though some pairs by no angle.
  const double share = settings.part("rope_type") == "proportional"
                           ? 1
                           : settings.number({"partial_rotary_factor", "rotary_pct"}).value_or(1);
  require(share > 0 && share <= 1, "its rotary share of a head is {}, not above 0 and up to 1",
          share);
  shape.rotary_dim =
      settings.count({"rotary_dim"}).value_or(static_cast<int>(share * shape.head_dim));
  // DeepSeek rotates a part of each query on its own, and one such part for all keys.
  const auto apart = settings.count({"qk_rope_head_dim"});
  if (apart) shape = {attention.dtype, attention.q_heads, 1, *apart, *apart};
  const bool neighbours =
      apart || settings.is_of_type({"gptj", "codegen", "cohere", "cohere2", "chatglm", "glm",
                                    "glm4", "ernie4_5", "ernie4_5_moe", "helium", "llama4_text"});
  if (settings.flag({"rope_interleave"}).value_or(neighbours)) shape.pairing = Pairing::interleaved;
  return shape;
}

/// The keys' and values' projections move into the queries and the output. One head then holds a
/// token's compressed vector, which is also its value, and its rotary part.
std::optional<Workload> mla_of(const Settings& settings, Workload attention) {
  const auto rank = settings.count({"kv_lora_rank"});
  if (!rank) return std::nullopt;
  attention.kv_heads = 1;
  attention.head_dim = *rank + settings.count({"qk_rope_head_dim"}, 0).value_or(0);
  attention.value_dim = *rank;
  return attention;
}

LayerShape layer_of(const Settings& settings, bool slides, int gpus) {
  Workload attention = attention_of(settings, gpus);
  const std::optional<RopeShape> rotary = rotary_of(settings, attention);
  if (slides && window_of(settings) != 0) {
    attention.features.window = window_of(settings) - 1;
    attention.causal = true;  // An encoder's bound on the right runs the same kernel.
  }
  const std::string type = settings.text({"model_type"}).value_or("");
  const bool has_norms = settings.flag({"use_qk_norm"})
                             .value_or(type.starts_with("qwen3") || type.starts_with("gemma3"));
  return {attention, mla_of(settings, attention), rotary, has_norms};
}

}  // namespace

ModelShape read_model(const std::string& path, int tensor_parallel) {
  namespace fs = std::filesystem;
  const fs::path file = fs::is_directory(path) ? fs::path(path) / "config.json" : fs::path(path);
  const auto text = read_file(file);
  if (!text) fail(ErrorCode::bad_file, "there is no file {}", file.string());
  try {
    const Settings settings(parse(*text));
    require(!settings.flag({"is_encoder_decoder"}).value_or(false),
            "it is an encoder-decoder model; give its shapes in a workloads file");
    std::vector<LayerShape> layers;
    for (const std::string& type : layer_types_of(settings)) {
      layers.push_back(layer_of(settings.of_layer(layers.size(), type), type == "sliding_attention",
                                tensor_parallel));
    }
    return {layers, !is_encoder(settings),
            settings.count({"max_position_embeddings", "n_positions"}).value_or(1 << 20)};
  } catch (const json::exception& error) {
    const std::string_view cause = error.what();
    fail(ErrorCode::bad_file, "{} is not JSON in UTF-8: {}", file.string(),
         cause.substr(cause.find(' ') + 1));
  } catch (const Error& error) {
    fail(ErrorCode::bad_file, "{}: {}", file.string(), error.what());
  }
}

}  // namespace nereid::cli
