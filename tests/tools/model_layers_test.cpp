// From a config.json to its kinds of attention layer. The Python tests hold transformers' own
// configs against the built models; these are files of older releases and of other libraries.
#include "tools/nereid/readers/model/layers.hpp"

#include <fmt/format.h>

#include "tests/harness/support.hpp"

namespace nereid::test {
namespace {

std::string summary_of(const cli::LayerShape& layer) {
  std::string text = fmt::format("{}/{}x{}", layer.q_heads, layer.kv_heads, layer.head_dim);
  if (layer.value_dim != layer.head_dim) text += fmt::format("/{}", layer.value_dim);
  if (layer.window != 0) text += fmt::format(" window {}", layer.window);
  if (layer.chunk != 0) text += fmt::format(" chunk {}", layer.chunk);
  if (layer.sinks) text += " sinks";
  if (layer.alibi) text += " alibi";
  if (!layer.rotary) return text + " unrotated";
  if (layer.rotary->dim != layer.head_dim) text += fmt::format(" rotary {}", layer.rotary->dim);
  if (layer.rotary->pairing == Pairing::interleaved) text += " interleaved";
  if (layer.rotary->position_axes != 1)
    text += fmt::format(" axes {}", layer.rotary->position_axes);
  return text;
}

std::string layers_of(const std::string& settings) {
  std::string all;
  for (const cli::LayerShape& layer : cli::parse_model("{" + settings + "}", 1).layers)
    all += (all.empty() ? "" : "; ") + summary_of(layer);
  return all;
}

std::string llama_with(const std::string& more) {
  return layers_of(R"("hidden_size": 4096, "num_attention_heads": 32, )" + more);
}

TEST_SUITE_BEGIN("host");

TEST_CASE("model layers: heads and their widths have many names") {
  CHECK(layers_of(R"("dim": 4096, "n_layers": 32, "head_dim": 128, "n_heads": 32,
                     "n_kv_heads": 8)") == "32/8x128");
  CHECK(layers_of(R"("model_type": "zamba2", "hidden_size": 2560, "num_attention_heads": 32,
                     "attention_head_dim": 160)") == "32/32x160 unrotated");
  CHECK(llama_with(R"("model_type": "chatglm", "kv_channels": 64, "multi_query_attention": true,
                      "multi_query_group_num": 2, "original_rope": true, "rope_ratio": 500)") ==
        "32/2x64 rotary 32 interleaved");
  CHECK(llama_with(R"("num_attention_groups": 1)") == "32/1x128");
  CHECK(layers_of(R"("model_type": "mpt", "d_model": 4096, "n_heads": 32, "attn_config":
                     {"attn_type": "multiquery_attention", "sliding_window_size": -1})") ==
        "32/1x128 alibi unrotated");
  CHECK(llama_with(R"("model_type": "deepseek_v2", "use_mla": false, "qk_nope_head_dim": 0,
                      "qk_rope_head_dim": 0, "v_head_dim": 0)") == "32/32x128");
}

TEST_CASE("model layers: each layer may have its own heads") {
  const std::string nemotron = R"("model_type": "nemotron-nas", "hidden_size": 8192,
      "num_attention_heads": 64, "num_key_value_heads": null,
      "block_configs": [{"attention": {"n_heads_in_group": 8}})";
  CHECK(layers_of(nemotron + "]") == "64/8x128");
  CHECK(layers_of(nemotron + R"(, {"attention": {"n_heads_in_group": null, "no_op": true}},
                   {"attention": {"n_heads_in_group": 64, "window_length": 512}}])") ==
        "64/8x128; 64/1x128 window 512");
  CHECK(llama_with(R"("num_key_value_heads": 32, "num_key_value_heads_per_layer": [4, 4, 1])") ==
        "32/4x128; 32/1x128");
  CHECK(layers_of(R"("model_type": "openelm", "head_dim": 64, "num_gqa_groups": 4,
                     "num_query_heads": [12, 16], "num_kv_heads": [3, 4])") == "12/3x64; 16/4x64");
}

TEST_CASE("model layers: windows and sinks") {
  CHECK(layers_of(R"("model_type": "mimo_v2_flash", "num_attention_heads": 64,
      "num_key_value_heads": 4, "head_dim": 192, "v_head_dim": 128, "sliding_window": 128,
      "swa_num_key_value_heads": 8, "hybrid_layer_pattern": [0, 1],
      "add_swa_attention_sink_bias": true)") ==
        "64/4x192/128 rotary 64; 64/8x192/128 window 128 sinks rotary 64");
  CHECK(layers_of(R"("model_type": "deepseek_v4", "num_attention_heads": 64,
      "num_key_value_heads": 1, "head_dim": 512, "qk_rope_head_dim": 64, "sliding_window": 128)") ==
        "64/1x512 window 128 sinks rotary 64 interleaved");
  CHECK(layers_of(R"("model_type": "gpt_neo", "hidden_size": 2048, "num_heads": 16,
                     "window_size": 256)") ==
        "16/16x128 unrotated; 16/16x128 window 256 unrotated");
  CHECK(llama_with(R"("sliding_window": [null, 512])") == "32/32x128; 32/32x128 window 512");
  CHECK(llama_with(R"("model_type": "exaone4", "sliding_window_pattern": "LLLG")") ==
        "32/32x128 window 4096; 32/32x128 unrotated");
  CHECK(llama_with(R"("model_type": "llama4_text", "no_rope_layers": [])") ==
        "32/8x128 chunk 8192 interleaved; 32/8x128 unrotated");
}

TEST_CASE("model layers: null cancels a family's default") {
  CHECK(llama_with(R"("model_type": "mistral")") == "32/8x128 window 4096");
  CHECK(llama_with(R"("model_type": "mistral", "sliding_window": null,
                      "num_key_value_heads": null)") == "32/32x128");
}

TEST_CASE("model layers: the forms of rotary") {
  CHECK(layers_of(R"("model_type": "qwen2_5_vl", "hidden_size": 3584, "num_attention_heads": 28,
      "num_key_value_heads": 4, "rope_scaling": {"type": "mrope", "mrope_section": [16, 24, 24]})") ==
        "28/4x128 axes 3");
  CHECK(llama_with(R"("rope_scaling": {"xdrope_section": [16, 16, 16, 16]})") ==
        "32/32x128 axes 4");
  CHECK(llama_with(R"("rope_pct": 0.25, "rope_interleaved": true)") ==
        "32/32x128 rotary 32 interleaved");
  CHECK(llama_with(R"("is_neox_style": false)") == "32/32x128 interleaved");
  CHECK(llama_with(R"("architectures": ["Wav2Vec2ForCTC"])") == "32/32x128 unrotated");
  CHECK(llama_with(R"("model_type": "modernbert", "position_embedding_type": "absolute",
                      "global_rope_theta": 160000.0)") == "32/32x128");
  CHECK(llama_with(R"("position_embedding_type": "nope")") == "32/32x128 unrotated");
  CHECK(llama_with(R"("position_embedding_type": "alibi")") == "32/32x128 alibi unrotated");
}

TEST_CASE("model layers: an unknown key of attention is refused by name") {
  const auto check_refused = [](const std::string& more, std::string_view key) {
    check_error(ErrorCode::bad_file, {key}, [&] { std::ignore = llama_with(more); });
  };
  for (const char* key : {"kv_groups", "num_local_heads", "look_back_window", "swa_layers",
                          "num_sink_tokens", "rope_dims", "alibi_slopes"})
    check_refused(fmt::format(R"("{}": 4)", key), key);
  check_refused(R"("attn_config": {"window": 4})", "attn_config.window");
  check_refused(R"("rope_scaling": {"rope_axes": 2})", "rope_scaling.rope_axes");
  check_refused(R"("attention_other_setting": {"head_dim": 64})", "attention_other_setting");
  check_refused(R"("block_configs": [{"attention": {"num_sink_tokens": 4}}])", "num_sink_tokens");
  check_refused(R"("per_layer_config": {"3": {"kv_width": 4}})", "per_layer_config.3.kv_width");
  check_error(ErrorCode::invalid_argument, {"layer_types", "'dilated'"},
              [] { std::ignore = llama_with(R"("layer_types": ["dilated"])"); });

  CHECK(llama_with(R"("mamba_n_heads": 4, "rope_local_base_freq": 1e4, "lm_head_bias": true,
      "attention_sinks": false, "window": null, "vision_config": {"window_size": 112},
      "linear_attn_config": {"head_dim": 32}, "quantization_config": {"kv_bits": 8})") ==
        "32/32x128");
}

TEST_SUITE_END();

}  // namespace
}  // namespace nereid::test
