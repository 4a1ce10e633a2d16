#include "tools/nereid/readers/model/keys.hpp"

#include <algorithm>
#include <map>
#include <vector>

#include <fmt/format.h>

#include "support/text.hpp"

namespace nereid::cli {
namespace {

using Aliases = std::map<std::string, std::vector<std::string>, std::less<>>;

/// Every setting that has other names, or whose name would otherwise get a file refused.
const Aliases& known_settings() {
  static const Aliases settings = {
      {"dtype", {"torch_dtype"}},
      {"max_position_embeddings", {"n_positions"}},
      {"hidden_size", {"n_embd", "n_embed", "d_model", "dim", "emb_dim", "model_dim"}},
      {"num_hidden_layers", {"n_layer", "n_layers", "num_layers", "num_transformer_layers"}},
      {"is_causal", {"causal"}},
      {"use_qk_norm", {"qk_norm", "normalize_qk_projections"}},

      {"num_attention_heads",
       {"n_head", "n_heads", "num_heads", "attention_heads", "num_query_heads",
        "decoder_attention_heads", "num_decoder_attention_heads"}},
      {"num_attention_heads_per_layer", {}},
      {"num_key_value_heads",
       {"num_kv_heads", "n_kv_heads", "n_head_kv", "kv_n_heads", "num_query_groups",
        "num_attention_groups"}},
      {"num_key_value_heads_per_layer", {}},
      {"num_global_key_value_heads", {}},
      {"n_heads_in_group", {"num_gqa_groups"}},
      {"multi_query", {"multi_query_attention"}},
      {"multi_query_group_num", {}},

      {"head_dim",
       {"attention_head_dim", "kv_channels", "hidden_size_per_head", "dim_head", "d_head"}},
      {"global_head_dim", {}},
      {"v_head_dim", {}},
      {"qk_head_dim", {}},
      {"qk_nope_head_dim", {}},
      {"qk_rope_head_dim", {}},
      {"kv_lora_rank", {}},
      {"use_mla", {}},

      {"layer_types",
       {"layers_block_type", "attention_types", "attention_layers", "block_types", "_block_types"}},
      {"hybrid_layer_pattern", {}},
      {"sliding_window",
       {"sliding_window_size", "window_size", "attention_window_size", "window_length",
        "sliding_windows"}},
      {"local_attention", {}},
      {"use_sliding_window", {}},
      {"sliding_window_pattern", {"_sliding_window_pattern", "global_attn_every_n_layers"}},
      {"prefix_dense_sliding_window_pattern", {}},
      {"max_window_layers", {}},
      {"local_layer_ids", {}},

      {"add_full_attention_sink_bias", {}},
      {"add_swa_attention_sink_bias", {}},
      {"alibi", {"use_alibi"}},

      {"use_rope",
       {"rope", "rotary", "use_mem_rope", "use_rotary_pos_emb", "use_rotary_embeddings"}},
      {"rope_theta", {"global_rope_theta", "rotary_emb_base"}},
      {"rope_parameters", {"rope_scaling"}},
      {"rope_type", {}},
      {"rotary_dim", {}},
      {"partial_rotary_factor",
       {"rotary_pct", "rope_pct", "rotary_percent", "rotary_percentage", "rotary_emb_fraction",
        "partial_rotary_factors"}},
      {"rope_interleave", {"rope_interleaved", "rotary_emb_interleaved"}},
      {"no_rope_layers", {}},
      {"no_rope_layer_interval", {}},
      {"mrope_section", {"xdrope_section"}},
      {"mrope_interleaved", {}},
      {"use_mrope", {}}};
  return settings;
}

/// Words lie between underscores.
bool has_word_of(std::string_view key, std::initializer_list<std::string_view> words) {
  const std::string framed = ascii_lower_case(fmt::format("_{}_", key));
  return std::ranges::any_of(words, [&](std::string_view word) {
    return framed.find(fmt::format("_{}_", word)) != std::string::npos;
  });
}

bool is_known(std::string_view key) {
  return std::ranges::any_of(known_settings(), [&](const auto& setting) {
    return key == setting.first || std::ranges::count(setting.second, key) != 0;
  });
}

bool is_given_apart_for_windows(std::string_view key) {
  return key == "swa_num_attention_heads" || key == "swa_num_key_value_heads" ||
         key == "swa_head_dim" || key == "swa_v_head_dim";
}

}  // namespace

std::span<const std::string> aliases_of(std::string_view setting) {
  const auto found = known_settings().find(setting);
  if (found == known_settings().end()) return {};
  return found->second;
}

bool is_harmless(std::string_view key) {
  // clang-format off
  const bool is_of_another_part = has_word_of(key, {
      "audio", "classifier", "cls", "cross", "encoder", "expert", "image", "index", "indexer",
      "linear", "lm", "lora", "mamba", "medusa", "mm", "mtp", "ngram", "perceiver", "pooler",
      "projector", "resampler", "ssm", "vision", "visual", "vit"});
  const bool changes_no_shape = has_word_of(key, {
      "base", "dropout", "fp32", "freq", "gate", "head_bias", "head_dtype", "kv_cache", "kv_shared",
      "original_rope", "precision", "pruned_heads", "rope_max_length", "rope_ratio", "scale",
      "scaled", "scaling_factor", "theta"});
  // clang-format on
  return is_of_another_part || changes_no_shape;
}

bool is_unknown_attention_key(std::string_view key) {
  const bool bears =
      has_word_of(key, {"head", "heads", "nhead", "nheads", "headdim", "kv", "gqa", "mqa", "mla",
                        "query_group", "query_groups"}) ||
      has_word_of(key, {"window", "windows", "sliding", "swa", "local_attn", "local_attention",
                        "global_attn", "layer_pattern", "attn_pattern", "attention_pattern"}) ||
      has_word_of(key,
                  {"sink", "sinks", "alibi", "rope", "mrope", "nope", "rotary", "encoding_2d"});
  return bears && !is_harmless(key) && !is_known(key) && !is_given_apart_for_windows(key);
}

}  // namespace nereid::cli
