// Which kernels `nereid compile` puts into the cache.
#include <set>

#include "tests/harness/command.hpp"

namespace nereid::test {
namespace {

/// A model has dozens of kernels, and only their choice is under test, so its NVRTC makes none.
struct Compiling : WithoutGpu {
  std::string model = write("config.json", R"({"hidden_size": 4096, "num_attention_heads": 32,
                                              "num_key_value_heads": 8, "rope_theta": 500000})");

  Compiling() {
    variables.push_back("NEREID_NVRTC=" + (program_folder() / "fake-cuda/libcuda.so.1").string());
  }

  [[nodiscard]] bool has(const std::string& kernel, const std::string& constants) const {
    return !json_of({"cache", "list", "--kernel", kernel, "--constant", constants}).empty();
  }
};

TEST_SUITE_BEGIN("host");

TEST_CASE_FIXTURE(Compiling, "compile: a model gets every kernel that an engine loads") {
  const json rows =
      json_of({"compile", "--model", model, "--tp", "2", "--page-size", "32", "--arch", "sm_90a"});
  std::set<std::string> keys;
  for (const json& row : rows) keys.insert(row["key"].get<std::string>());
  CHECK(keys.size() == rows.size());
  CHECK(has("flash", "GROUP=4,PACKED=1"));
  CHECK(has("flash", "GROUP=4,PACKED=0"));
  CHECK(has("paged", "PAGE_SIZE=32,RAGGED=0,PREFIXES=0"));
  CHECK(has("paged", "PAGE_SIZE=32,RAGGED=1,PREFIXES=1"));
  CHECK(has("rope", "Q_HEADS=16,K_HEADS=4"));
  CHECK(has("append", "PAGE_SIZE=32,Q_HEADS=16"));
  CHECK(has("append", "PAGE_SIZE=32,Q_HEADS=16,OUT_OF_PLACE=1,READS_BATCH=1"));
  CHECK(has("prefixes", "GROUP=4,PAGE_SIZE=32"));
  CHECK(has("copy_pages", "KEY_WORDS=2048"));
  CHECK(has("move_tokens", "KV_HEADS=4,PAGE_SIZE=32"));
  CHECK(has("write_step", "PAGE_SIZE=32"));

  variables.emplace_back("NEREID_NVRTC=no-libnvrtc.so");
  for (const char* operation : {"paged", "append", "step"}) {
    CHECK(!json_of({"compile", operation, "--q-heads", "16", "--kv-heads", "4", "--page-size", "32",
                    "--arch", "sm_90a"})
               .empty());
  }
}

TEST_CASE_FIXTURE(Compiling, "compile: a config goes to those of a shape's kernels that take it") {
  CHECK(!json_of({"compile", "paged", "--packed", "--config", "TILE_WIDTH=64", "--arch", "sm_90a"})
             .empty());
  CHECK(has("paged", "MIXED=1,TILE_WIDTH=64"));
  CHECK(!has("paged", "MIXED=0"));
  check_refused({"compile", "paged", "--packed", "--config", "TILE_WIDHT=64", "--arch", "sm_90a"},
                {"TILE_WIDHT"});
}

TEST_CASE_FIXTURE(Compiling, "compile: a model may have an 8-bit cache") {
  CHECK(!json_of({"compile", "--model", model, "--kv-dtype", "e4m3", "--arch", "sm_89"}).empty());
  CHECK(has("paged", "DTYPE=bf16,KV_DTYPE=e4m3"));
  CHECK(has("append", "DTYPE=bf16,KV_DTYPE=e4m3"));
  CHECK(!has("paged", "KV_DTYPE=bf16"));
}

TEST_CASE_FIXTURE(Compiling, "compile: what no kernel serves does not cost a model the rest") {
  model =
      write("config.json", R"({"num_attention_heads": 8, "head_dim": 64, "kv_lora_rank": 1024})");
  const ProcessResult result = nereid({"compile", "--model", model, "--arch", "sm_90a"});
  CHECK(result.status == 0);
  check_words(result.errors, {"skipped decode-absorbed", "not 1024"});
  CHECK(has("paged", "HEAD_DIM=64"));
}

TEST_CASE_FIXTURE(Compiling, "compile: it adds the recorded configs that fit the architecture") {
  const Words compile = {"compile",    "rope", "--dtype", "f16",
                         "--kv-heads", "32",   "--arch",  "sm_90a"};
  const std::size_t defaults = json_of(compile).size();
  const std::string subject =
      "records:\n- operation: rope\n  sizes: {rows: 131072}\n"
      "  shape: {DTYPE: f16, HEAD_DIM: 128, K_HEADS: 32, Q_HEADS: 32, VECTOR: 8,\n"
      "          POSITION_AXES: 1, ROTARY_DIM: 128, TABLE_DTYPE: f32}\n";
  write("cache/records/A.yaml", "version: 1\ngpu: A\n" + subject + "  config: {maxnreg: 72}\n");
  write("cache/records/B.yaml", "version: 1\ngpu: B\n" + subject + "  config: {maxnreg: 7}\n");
  check_words(nereid(compile).errors, {"skipped a record", "B.yaml", "maxnreg"});
  CHECK(json_of({"cache", "list"}).size() == defaults + 1);

  write("cache/records/B.yaml", "version: [");
  check_refused(compile, {"B.yaml:"});
}

TEST_CASE_FIXTURE(Compiling, "compile: it refuses a wrong model, and a cache that is too small") {
  check_refused({"compile", "--arch", "sm_80"}, {"operation", "--model"});
  check_refused({"compile", "rope", "--model", model}, {"excludes"});
  check_refused({"compile", "--model", model, "--tp", "3", "--arch", "sm_80"}, {"config.json"});
  CHECK(!std::filesystem::exists(cache_dir()));
  variables.emplace_back("NEREID_CACHE_MAX_MIB=1");
  check_refused({"compile", "--model", model, "--arch", "sm_90a"}, {"NEREID_CACHE_MAX_MIB"});
}

TEST_SUITE_END();

}  // namespace
}  // namespace nereid::test
