// `nereid tune`, as a process. See programs/pretend_tuning.cpp for the GPU that it mostly gets.
#include <nlohmann/json.hpp>

#include "autotune/runtime_state.hpp"
#include "tests/harness/sandbox.hpp"
#include "tests/harness/support.hpp"

namespace nereid::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using Words = Sandbox::Words;

Words column(const json& rows, const char* name) {
  Words cells;
  for (const json& row : rows)
    cells.push_back(row[name].is_null() ? "" : row[name].get<std::string>());
  return cells;
}

struct Tune : Sandbox {
  std::string program = "nereid_pretend_tuning";
  Words variables;
  std::string errors;

  Tune() {
    // Sharing the suite's kernels saves compiling every candidate in every test.
    const fs::path kernels = fs::path(test::options().cache_dir) / "kernels";
    create_private_directories(kernels);
    create_private_directories(cache_dir());
    fs::create_directory_symlink(kernels, cache_dir() / "kernels");
  }

  /// Of the merge operation, whose candidates have 4 (the default), 1, 2 and 8 warps.
  [[nodiscard]] Words with_tokens(std::initializer_list<int> counts, Words more = {}) const {
    std::string text =
        "name,op,dtype,kv_dtype,q_heads,kv_heads,head_dim,causal,page_size,shared_prefix,"
        "sequences\n";
    for (const int count : counts)
      text += fmt::format("t{0},merge,f16,f16,1,1,64,0,0,0,1x{0}:{0}\n", count);
    more.insert(more.end(), {"--workloads", write("workloads.csv", text)});
    return more;
  }

  json tune(Words arguments, int status = 0) {
    arguments.insert(arguments.begin(), {"tune", "--json"});
    const ProcessResult result = run(program, arguments, variables);
    errors = result.errors;
    REQUIRE_MESSAGE(result.status == status, errors);
    return result.output.empty() ? json() : json::parse(result.output);
  }

  void check_refused(const Words& arguments, std::initializer_list<std::string_view> words) {
    CHECK(tune(arguments, 2).is_null());
    check_words(errors, words);
  }

  [[nodiscard]] fs::path records() const { return cache_dir() / "records" / "Pretend-GPU.yaml"; }
};

TEST_CASE_FIXTURE(Tune, "tune: a model's record serves an engine's other lengths" * needs_gpu()) {
  program = "nereid";
  const std::string model = write(
      "config.json", R"({"num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 64})");
  const Words arguments = {"--model",     model, "--tp",   "2",
                           "--page-size", "32",  "--only", "decode 512x1:4096"};
  const json tuned = tune(arguments);
  CHECK(column(tuned, "status") == Words{"tuned"});
  CHECK(column(tune(arguments), "status") == Words{"recorded"});

  Runtime engine(options());
  Workspace tensors(engine);
  PagedPlan plan(engine, {.q_heads = 4, .kv_heads = 1, .head_dim = 64, .page_size = 32});
  const auto zeros = [&](Dtype dtype, const Workspace::Shape& shape) {
    return tensors.filled(dtype, shape, std::array{0.0});
  };
  const Choice choice = choice_for(plan, PagedArgs{.q = zeros(Dtype::bf16, {200, 4, 64}),
                                                   .cache = {zeros(Dtype::bf16, {1, 1, 32, 64}),
                                                             zeros(Dtype::bf16, {1, 1, 32, 64})},
                                                   .block_table = zeros(Dtype::i32, {200, 500}),
                                                   .lengths = zeros(Dtype::i32, {200}),
                                                   .out = zeros(Dtype::bf16, {200, 4, 64})});
  CHECK(choice.source == ConfigSource::tuning_record);
  CHECK(to_string(choice.config) == column(tuned, "config").at(0));
}

TEST_CASE_FIXTURE(Tune, "tune: a step has a job for its attention, and one for its append" *
                            doctest::test_suite("host")) {
  const json tuned = tune({"step", "--q-heads", "2", "--kv-heads", "1", "--head-dim", "64",
                           "--qk-norm", "--sequences", "2x1:40", "--shard", "2/2"});
  CHECK(column(tuned, "workload") == Words{"step 2x1:40 (append)"});
  CHECK(column(tuned, "status") == Words{"tuned"});
  check_words(read_file(records()).value_or(""), {"operation: append", "Q_NORM: 1"});
}

TEST_CASE_FIXTURE(Tune, "tune: it outlives kernels that trap, spin and read out of bounds" *
                            needs_gpu()) {
  program = "nereid";
  fs::remove(cache_dir() / "kernels");  // The suite's own must stay intact.
  const FileSet files = {{"broken.cuh", R"(
      extern "C" __global__ void nereid_merge(char* first_field) {
        if (NUM_WARPS == 1) __trap();
        if (NUM_WARPS == 2) for (const long long start = clock64(); clock64() - start < 1e10;) {}
        if (NUM_WARPS == 8) *first_field = *reinterpret_cast<volatile char*>(8);
      })"}};
  Runtime gpu(options());
  jit::DiskCache& disk = gpu.state().disk();
  const jit::Toolchain& nvrtc = gpu.state().dispatcher(nullptr).device()->toolchain();
  for (const int warps : {1, 2, 8}) {
    const Words compile = {"compile", "merge",      "--dtype",
                           "f16",     "--head-dim", "64",
                           "--json",  "--config",   fmt::format("num_warps={}", warps)};
    const jit::Build broken = nvrtc.build(nvrtc.recipe({.name = "nereid_merge",
                                                        .path = "broken.cuh",
                                                        .constants = {{"NUM_WARPS", warps}},
                                                        .files = files}));
    for (const std::string& key : column(json::parse(run(program, compile).output), "key")) {
      jit::CacheEntry entry = disk.read(key).value_or(jit::CacheEntry{});
      entry.build = broken;
      disk.store(entry);
    }
  }

  const json rows = tune(with_tokens({1}, {"--timeout", "2"}));
  INFO(rows.dump(1));
  CHECK(column(rows, "status") == Words{"tuned", "dropped", "dropped", "dropped"});
  CHECK(rows[0]["config"] == "num_warps=4");
  const Words reasons = column(rows, "reason");
  check_words(reasons.at(1), {"CUDA_ERROR_"});
  check_words(reasons.at(2), {"did not finish in 2 s"});
  check_words(reasons.at(3), {"illegal"});
}

TEST_SUITE_BEGIN("host");

TEST_CASE_FIXTURE(Tune, "tune: it ends with the default against the best, and tunes a key once") {
  const json rows = tune(with_tokens({3, 4}, {"--all"}));
  CHECK(column(rows, "status") == Words{"tuned", "slower", "slower", "slower", "repeated"});
  CHECK(rows[0] == json{{"workload", "t3"},
                        {"status", "tuned"},
                        {"default_us", 16},
                        {"us", 8},
                        {"speedup", 2},
                        {"config", "num_warps=8"},
                        {"reason", ""}});
  check_words(errors, {"4 kernels", "[2/2] t3: 8.00 us", "Pretend-GPU.yaml"});

  json recorded = rows[0];
  recorded["status"] = "recorded";
  CHECK(tune(with_tokens({3})) == json::array({recorded}));
  CHECK(column(tune(with_tokens({3}, {"--retune"})), "status") == Words{"tuned"});
}

TEST_CASE_FIXTURE(Tune, "tune: a record that is stale or from a first use is tuned again") {
  tune(with_tokens({1}));
  const std::string good = read_file(records()).value_or("");
  for (const char* text : {"RETIRED: 1}", "num_warps: 2}\n    first_use: true"}) {
    const std::string_view best = "num_warps: 8}";
    write_file(records(), std::string(good).replace(good.find(best), best.size(), text));
    CHECK(column(tune(with_tokens({1})), "status") == Words{"tuned"});
    CHECK(read_file(records()) == good);
  }
}

TEST_CASE_FIXTURE(Tune, "tune: a candidate that is wrong, faults or dies costs only itself") {
  variables = {"PRETEND_4=fault", "PRETEND_1=idle", "PRETEND_8=die"};
  const json rows = tune(with_tokens({1, 2}));
  CHECK(column(rows, "status") ==
        Words{"tuned", "dropped", "dropped", "dropped", "tuned", "dropped", "dropped", "dropped"});
  CHECK(rows[0]["config"] == "num_warps=2");
  CHECK(rows[0]["default_us"].is_null());
  const Words reasons = column(rows, "reason");
  check_words(reasons.at(1), {"illegal memory access"});
  check_words(reasons.at(2), {"faulty elements"});
  check_words(reasons.at(3), {"died", "Killed"});
}

TEST_CASE_FIXTURE(Tune, "tune: a candidate that hangs is dropped") {
  variables = {"PRETEND_1=hang"};
  const json rows = tune(with_tokens({1}, {"--timeout", "3"}));
  CHECK(column(rows, "config") == Words{"num_warps=8", "num_warps=1"});
  check_words(column(rows, "reason").at(1), {"did not finish in 3 s", "--timeout"});
}

TEST_CASE_FIXTURE(Tune, "tune: if every candidate dies, the workload fails and has no record") {
  variables = {"PRETEND_1=die", "PRETEND_2=die", "PRETEND_4=die", "PRETEND_8=fault"};
  const json rows = tune(with_tokens({1}), 2);
  CHECK(rows[0]["status"] == "failed");
  check_words(errors, {"no config of merge works"});
  CHECK(!fs::exists(records()));
}

TEST_CASE_FIXTURE(Tune, "tune: after Ctrl-C or its budget, it goes on where it stopped") {
  tune(with_tokens({1}));
  variables = {"PRETEND_2=interrupt"};
  CHECK(column(tune(with_tokens({1, 2}), 130), "status") == Words{"recorded", "pending"});
  check_words(errors, {"Interrupted", "1 of 2"});
  variables = {"PRETEND_2=hang"};
  CHECK(column(tune(with_tokens({2}, {"--budget", "0.5"})), "status") == Words{"pending"});
  check_words(errors, {"budget ran out"});
  variables = {};
  CHECK(column(tune(with_tokens({1, 2})), "status") == Words{"recorded", "tuned"});
}

TEST_CASE_FIXTURE(Tune, "tune: merged shards give the records of one whole run") {
  tune(with_tokens({1, 2, 4}));
  const auto whole = read_file(records());
  fs::remove(records());
  CHECK(column(tune(with_tokens({1, 2, 4}, {"--shard", "1/2"})), "workload") == Words{"t1", "t4"});
  fs::rename(records(), path() / "first.yaml");
  CHECK(column(tune(with_tokens({1, 2, 4}, {"--shard", "2/2"})), "workload") == Words{"t2"});
  CHECK(tune(with_tokens({1}, {"--shard", "2/2"})) == json::array());

  program = "nereid";
  const auto second = read_file(records());
  check_refused({"--merge", path() / "first.yaml", write("bad.yaml", "version: 1\ngpu: [")},
                {"bad.yaml:2"});
  check_refused({"--merge", write("empty.yaml", "")}, {"empty.yaml", "no records"});
  check_refused({"--merge", path() / "missing.yaml"}, {"missing.yaml"});
  CHECK(read_file(records()) == second);
  CHECK(tune({"--merge", path() / "first.yaml", records()})[0]["added"] == 2);
  CHECK(read_file(records()) == whole);
}

TEST_CASE_FIXTURE(Tune,
                  "tune: a model's records are for its share of heads and the engine's cache") {
  const std::string model = write(
      "config.json", R"({"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 64})");
  const json rows = tune({"--model", model, "--tp", "2", "--page-size", "32", "--kv-dtype", "e4m3",
                          "--only", "append-rope 8x"});
  CHECK(column(rows, "status") == Words{"tuned"});
  check_words(read_file(records()).value_or(""),
              {"KV_DTYPE: e4m3", "K_HEADS: 2", "Q_HEADS: 4", "PAGE_SIZE: 32", "ROTARY_DIM: 64"});
}

TEST_CASE_FIXTURE(Tune, "tune: a wrong request is refused before anything is tuned") {
  for (const char* shard : {"0/2", "3/2", "2", "a/b"}) check_refused({"--shard", shard}, {"I/N"});
  check_refused({"--budget", "0"}, {"--budget"});
  check_refused({"--tp", "2"}, {"--model"});
  check_refused({"--page-size", "32"}, {"--model"});
  check_refused({"--model", write("config.json", "{}")}, {"config.json", "num_attention_heads"});
  write("cache/records/Pretend-GPU.yaml", "version: 7");
  check_refused(with_tokens({1}), {"Pretend-GPU.yaml:1"});
  CHECK(read_file(records()) == "version: 7");
}

TEST_SUITE_END();

}  // namespace
}  // namespace nereid::test
