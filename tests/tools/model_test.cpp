// From a config.json to the calls that its model makes.
#include "tools/nereid/readers/model/workloads.hpp"

#include <algorithm>
#include <set>

#include <fmt/ranges.h>

#include <yaml-cpp/yaml.h>

#include "autotune/config.hpp"
#include "autotune/dispatcher.hpp"
#include "operations/trials/catalog.hpp"
#include "tests/harness/sandbox.hpp"
#include "tests/harness/support.hpp"

namespace nereid::test {
namespace {

using Classes = std::set<std::string>;

constexpr std::string_view llama =
    R"("hidden_size": 4096, "num_attention_heads": 32, "num_key_value_heads": 8)";

std::string class_of(const Workload& call) {
  const AttentionFeatures& features = call.features;
  std::string text = fmt::format("{} {} {}/{} {}", call.op, jit::to_string(call.dtype),
                                 call.q_heads, call.kv_heads, call.head_dim);
  if (call.value_dim != 0) text += fmt::format("/{}", call.value_dim);
  if (call.rotary_dim != 0) text += fmt::format(" rotary {}", call.rotary_dim);
  if (call.pairing == Pairing::interleaved) text += " interleaved";
  if (!call.causal) text += " full";
  if (features.window >= 0) text += fmt::format(" window {}", features.window);
  if (features.soft_cap != 0) text += fmt::format(" cap {}", features.soft_cap);
  if (features.sinks) text += " sinks";
  if (features.alibi) text += " alibi";
  if (call.step.norms) text += " norms";
  if (!call.step.rotary) text += " unrotated";
  return text;
}

std::vector<Workload> calls_of(const std::string& path, int gpus) {
  return cli::workloads_of_model(cli::read_model(path, gpus));
}

struct Model : Sandbox {
  /// Each workload must also be one that its operation takes.
  [[nodiscard]] Classes of_file(std::string_view text, std::string_view op = "",
                                int gpus = 1) const {
    Classes classes;
    for (const Workload& call : calls_of(write("config.json", text), gpus)) {
      CHECK(!catalog_entry(call.op).keys(call, {1, 1}).empty());
      if (call.op.starts_with(op)) classes.insert(class_of(call));
    }
    return classes;
  }

  [[nodiscard]] Classes llama_with(std::string_view more, std::string_view op = "",
                                   int gpus = 1) const {
    return of_file(fmt::format("{{{}{}{}}}", llama, more.empty() ? "" : ", ", more), op, gpus);
  }
};

TEST_SUITE_BEGIN("host");

TEST_CASE_FIXTURE(Model, "model: a Llama needs every operation, however its file is saved") {
  const Classes wanted = {"paged bf16 32/8 128",           "flash bf16 32/8 128",
                          "append bf16 32/8 128",          "append bf16 32/8 128 rotary 128",
                          "rope bf16 32/8 128 rotary 128", "step bf16 32/8 128 rotary 128"};
  CHECK(llama_with("") == wanted);
  CHECK(llama_with(R"("head_dim": null, "sliding_window": null, "text_config": null, "x": [1])") ==
        wanted);
  CHECK(of_file(fmt::format("\xef\xbb\xbf// Mine\r\n{{\r\n{} /* GQA */\r\n}}\r\n", llama)) ==
        wanted);
  CHECK(calls_of(path(), 1).size() == calls_of(path() / "config.json", 1).size());
}

TEST_CASE_FIXTURE(Model, "model: all that 0.1.0 recorded for a Llama still chooses its configs") {
  const std::string text(test_files().at("tests/fixtures/records-llama-0.1.0.yaml"));
  write("cache/records/NVIDIA-H200.yaml", text);
  Log log(options().log);
  const autotune::Records records(cache_dir(), "NVIDIA H200", log);
  const Chip chip = Chip::named("sm_90a");
  std::ignore = llama_with("");
  std::set<std::string> shapes;
  std::map<std::string, std::string> chosen;
  for (const Workload& workload : calls_of(path(), 1)) {
    if (!shapes.insert(workload.name.substr(0, workload.name.find(' '))).second) continue;
    const CatalogEntry& entry = catalog_entry(workload.op);
    for (const Key& key : entry.keys(workload, {})) {
      const auto record = records.find(workload.op, key);
      if (!record) continue;
      CHECK(autotune::nearest_record(records, *entry.operation, key, chip) == key);
      const Config config = entry.operation->default_config(key, chip, record->config);
      CHECK_NOTHROW(std::ignore = entry.operation->spec(key, config, chip));
      chosen[to_string(key)] = to_string(config);
    }
  }

  std::multiset<std::string> unmet;
  for (const YAML::Node& record : YAML::Load(text)["records"]) {
    Config config;
    for (const auto& [name, value] : record["config"].as<std::map<std::string, int>>())
      autotune::set(config, name, value);
    unmet.insert(to_string(config));
  }
  CHECK(unmet.size() == 30);
  for (const auto& [key, config] : chosen) CHECK_MESSAGE(!unmet.extract(config).empty(), key);
  CHECK(unmet.empty());
  CHECK(warnings.empty());
}

TEST_CASE_FIXTURE(Model, "model: text_config goes before the settings around it") {
  CHECK(llama_with(R"("torch_dtype": "float16", "vision_config": {"head_dim": 72}, "text_config":
                      {"num_attention_heads": 16, "head_dim": 64, "torch_dtype": null})",
                   "flash") == Classes{"flash f16 16/8 64"});
}

TEST_CASE_FIXTURE(Model, "model: GPUs split the heads, and copy KV heads once those run out") {
  CHECK(llama_with("", "paged", 4) == Classes{"paged bf16 8/2 128"});
  CHECK(llama_with("", "paged", 16) == Classes{"paged bf16 2/1 128"});
  check_error(ErrorCode::bad_file, {"32 query heads", "3 GPUs"},
              [&] { std::ignore = llama_with("", "", 3); });
}

TEST_CASE_FIXTURE(Model, "model: each kind of layer has its workloads") {
  CHECK(llama_with(R"("sliding_window": 4096)", "flash") ==
        Classes{"flash bf16 32/8 128 window 4095"});
  CHECK(llama_with(R"("sliding_window": 4096, "use_sliding_window": false)", "flash") ==
        Classes{"flash bf16 32/8 128"});
  CHECK(
      llama_with(R"("model_type": "gemma2", "sliding_window": 512, "attn_logit_softcapping": 50.0)",
                 "paged") ==
      Classes{"paged bf16 32/8 256 cap 50", "paged bf16 32/8 256 window 511 cap 50"});
  CHECK(llama_with(R"("model_type": "gpt_oss", "head_dim": 64, "sliding_window": 128,
                      "layer_types": ["sliding_attention", "full_attention"])",
                   "flash") ==
        Classes{"flash bf16 32/8 64 sinks", "flash bf16 32/8 64 window 127 sinks"});
}

TEST_CASE_FIXTURE(Model, "model: rotary may cover a part of a head, or be absent") {
  CHECK(llama_with(R"("rope_parameters": {"partial_rotary_factor": 0.25})", "rope") ==
        Classes{"rope bf16 32/8 128 rotary 32"});
  CHECK(llama_with(R"("alibi": true)", "rope").empty());
  CHECK(
      of_file(
          R"({"num_attention_heads": 128, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128})",
          "", 8) == Classes{"flash bf16 16/16 192/128", "paged bf16 16/16 192/128",
                            "append bf16 16/16 192/128",
                            "rope bf16 16/1 64 rotary 64 interleaved"});
}

TEST_CASE_FIXTURE(Model, "model: a step has the model's norms and rotary") {
  CHECK(llama_with(R"("model_type": "qwen3_moe")", "step") ==
        Classes{"step bf16 32/8 128 rotary 128 norms"});
  CHECK(llama_with(R"("model_type": "smollm3")", "step") ==
        Classes{"step bf16 32/8 128 rotary 128", "step bf16 32/8 128 unrotated"});
  CHECK(llama_with(R"("alibi": true)", "step") == Classes{"step bf16 32/8 128 alibi unrotated"});
}

TEST_CASE_FIXTURE(Model, "model: DeepSeek also decodes over one compressed head") {
  constexpr std::string_view deepseek = R"({"num_attention_heads": 128, "kv_lora_rank": 512,
      "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128})";
  CHECK(of_file(deepseek, "paged", 8) ==
        Classes{"paged bf16 16/1 576/512", "paged bf16 16/16 192/128"});
  CHECK(of_file(deepseek, "append", 8).contains("append bf16 16/1 576/512"));
}

TEST_CASE_FIXTURE(Model, "model: layers may differ in their heads and their rotary") {
  const std::string gemma =
      R"("head_dim": 256, "sliding_window": 512, "use_bidirectional_attention": "vision",
      "layer_types": ["sliding_attention", "sliding_attention", "full_attention"], )";
  for (const char* global :
       {R"("global_head_dim": 512, "attention_k_eq_v": true, "num_global_key_value_heads": 2)",
        R"("per_layer_config": {"02": {"head_dim": 512, "num_key_value_heads": 2}})"}) {
    CHECK(llama_with(gemma + global, "paged") ==
          Classes{"paged bf16 32/8 256 window 511", "paged bf16 32/2 512"});
  }
  CHECK(llama_with(
            gemma + R"("rope_parameters": {"sliding_attention": {"partial_rotary_factor": 0.5},
          "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25}})",
            "rope") == Classes{"rope bf16 32/8 256 rotary 128", "rope bf16 32/8 256 rotary 256"});
}

TEST_CASE_FIXTURE(Model, "model: each family's way of saying it is understood") {
  const auto paged = [&](std::string_view text) {
    return fmt::format("{}", fmt::join(of_file(text, "paged"), ", "));
  };
  CHECK(paged(R"({"text_config": {"model_type": "gemma3_text", "hidden_size": 2560}})") ==
        "paged bf16 8/4 256, paged bf16 8/4 256 window 4095");
  CHECK(paged(R"({"vision_config": {}, "thinker_config": {"text_config":
                  {"model_type": "mistral", "use_bidirectional_attention": true}}})") ==
        "paged bf16 32/8 128 window 4095");
  CHECK(
      paged(
          R"({"d_model": 6144, "n_heads": 48, "attn_config": {"kv_n_heads": 8, "alibi": true}})") ==
      "paged bf16 48/8 128 alibi");
  CHECK(paged(R"({"hidden_size": 4096, "num_attention_heads": 32, "multi_query_attention": true,
                  "multi_query_group_num": 2, "time_step_limit": [NaN, -Infinity, Infinity]})") ==
        "paged bf16 32/2 128");
}

TEST_CASE_FIXTURE(Model, "model: each decode that an engine can make has a workload like it") {
  const CatalogEntry& paged = catalog_entry("paged");
  const Chip hopper = Chip::named("sm_90a");
  for (const auto& [gpus, head_dim] : {std::pair(1, 128), {8, 128}, {1, 64}, {8, 64}, {1, 256}}) {
    const std::string path =
        write("config.json", fmt::format(R"({{{}, "head_dim": {}}})", llama, head_dim));
    std::vector<Key> reachable;
    std::vector<Key> tuned;
    for (const Workload& call : calls_of(path, gpus)) {
      if (!call.name.starts_with("decode")) continue;
      reachable = paged.keys(call, {});
      Key& key = tuned.emplace_back(reachable.front());
      key.set_size(0, call.batch() * call.kv_heads);
      key.set_size(1, call.sequences[0].keys);
    }
    REQUIRE(!reachable.empty());
    for (const Key& key : reachable) {
      const auto serves = [&](const Key& other) {
        return paged.operation->treats_alike(key, other, hopper);
      };
      CHECK_MESSAGE(std::ranges::any_of(tuned, serves), to_string(key));
    }
  }
}

TEST_CASE("model: decode calls are alike by their heads, whatever their table's width") {
  const CatalogEntry& paged = catalog_entry("paged");
  Key key = paged.keys({.op = "paged", .sequences = {{1, 1}}}, {}).front();
  key.set_size(0, 16);
  key.set_size(1, 1024);
  const auto is_alike_with = [&](std::size_t size) {
    Key larger = key;
    larger.set_size(size, 16384);
    return paged.operation->treats_alike(key, larger, Chip::named("sm_90a"));
  };
  CHECK_FALSE(is_alike_with(0));
  CHECK(is_alike_with(1));
}

TEST_CASE_FIXTURE(Model, "model: an encoder has no mask, no cache and no length beyond its own") {
  CHECK(of_file(R"({"model_type": "bert", "hidden_size": 768, "num_attention_heads": 12,
                    "dtype": "float32", "max_position_embeddings": 512})") ==
        Classes{"flash f32 12/12 64 full"});
  for (const Workload& call : calls_of(path(), 1)) CHECK(call.sequences[0].keys <= 512);
  CHECK(llama_with(R"("model_type": "vit", "patch_size": 16)") ==
        Classes{"flash bf16 32/8 128 full"});
  CHECK(
      llama_with(
          R"("model_type": "modernbert", "local_attention": 128, "global_attn_every_n_layers": 3)") ==
      Classes{"flash bf16 32/8 128 full", "flash bf16 32/8 128 window 127"});
}

TEST_CASE_FIXTURE(Model, "model: a wrong file is refused with the cause") {
  const auto check_refused = [&](std::string_view text, std::string_view cause) {
    check_error(ErrorCode::bad_file, {"config.json", cause}, [&] { std::ignore = of_file(text); });
  };
  check_error(ErrorCode::bad_file, {"no file", "config.json"},
              [&] { std::ignore = calls_of(path(), 1); });
  check_refused("{\n\"head_dim\": 64,\n}", "line 3");
  check_refused("\xff\xfe{", "UTF-8");
  check_refused("[]", "array");
  check_refused("{}", "no num_attention_heads");
  check_refused(R"({"num_attention_heads": "32"})", R"(num_attention_heads is "32", not a number)");
  check_refused(R"({"num_attention_heads": 0})", "num_attention_heads is 0");
  check_refused(R"({"num_attention_heads": 8, "num_key_value_heads": 3})", "3 KV heads");
  check_refused(R"({"num_attention_heads": 8, "head_dim": 64, "dtype": "int4"})", "'int4'");
  check_refused(R"({"is_encoder_decoder": true})", "encoder-decoder");
}

TEST_SUITE_END();

}  // namespace
}  // namespace nereid::test
