// The `nereid` command, as a process.
#include <algorithm>

#include "operations/trials/catalog.hpp"
#include "tests/harness/command.hpp"
#include "tests/harness/fake_gpu.hpp"

namespace nereid::test {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view header =
    "name,op,dtype,kv_dtype,q_heads,kv_heads,head_dim,causal,page_size,shared_prefix,sequences\n";
constexpr std::string_view small_row = "small,rope,f16,f16,2,1,64,0,0,0,1x5:5\n";
constexpr std::string_view odd_head_dim_row = "odd,rope,f16,f16,2,1,63,0,0,0,1x5:5\n";

TEST_CASE_FIXTURE(Command, "command: bench keeps the rows that finished" * needs_gpu()) {
  const std::string csv = path() / "results.csv";
  const json rows = json_of(
      {"bench", "--workloads", workloads({header, small_row, odd_head_dim_row}), "--csv", csv}, 2);
  REQUIRE(rows.size() == 1);
  CHECK(rows[0]["us"].is_number());
  check_words(read_file(csv).value_or(""),
              {"workload,peer,us,tflops,gb_per_s,first_call_ms,host_us\nsmall,nereid,"});
}

TEST_SUITE_BEGIN("host");

TEST_CASE_FIXTURE(WithoutGpu, "command: it explains itself, and refuses what it does not know") {
  check_words(nereid({"--help"}).output, {"info", "compile", "tune", "bench", "verify", "cache"});
  check_words(nereid({"cache", "dump", "--help"}).output, {"--ptx", "Example"});
  CHECK(nereid({"--version"}).output == std::string(version()) + "\n");
  check_refused({}, {"Usage", "verify"});
  check_refused({"cache"}, {"Usage", "dump"});
  check_refused({"inof"}, {"inof"});
  check_refused({"info", "--jsno"}, {"--jsno"});
  check_refused({"verify", "--head-dim", "64"}, {"--head-dim", "operation"});
  variables = {"NEREID_INTERPRET=maybe"};
  check_refused({"info"}, {"NEREID_INTERPRET is 'maybe'"});
}

TEST_CASE_FIXTURE(WithoutGpu, "command: info reports what is missing, and creates nothing") {
  json info = json_of({"info"});
  CHECK(info["version"] == version());
  CHECK(info["device"].is_null());
  check_words(info["device_problem"].get<std::string>(), {"NEREID_INTERPRET=1"});
  check_words(info["compiler"].get<std::string>(), {"NVRTC"});
  CHECK(info["cache_dir"] == cache_dir().string());
  CHECK(json_of({"cache", "list"}) == json::array());
  CHECK(!fs::exists(cache_dir()));

  write("cache/kernels", "a file, where a folder should be");
  variables = {"NEREID_INTERPRET=1", "NEREID_NVRTC=no-libnvrtc.so"};
  info = json_of({"info"});
  CHECK(info["device"] == "interpreter");
  check_words(info["compiler_problem"].get<std::string>(), {"no-libnvrtc.so"});
  check_words(info["cache_problem"].get<std::string>(), {"cache/kernels"});
  check_words(nereid({"info"}).output, {"\narch ", " sm_90a\n"});
}

TEST_CASE_FIXTURE(WithoutGpu, "command: with no GPU, all that launches names NEREID_INTERPRET") {
  for (const char* command : {"verify", "tune", "bench"})
    check_refused({command}, {"NEREID_INTERPRET=1"});
  for (const CatalogEntry& entry : catalog()) {
    check_refused({"verify", entry.operation->name()}, {"NEREID_INTERPRET=1"});
  }
}

TEST_CASE_FIXTURE(WithoutGpu, "command: compile refuses a wrong request, and writes nothing") {
  const auto with = [](const char* flag, const char* value) {
    return Words{"compile", "rope", "--arch", "sm_80", flag, value};
  };
  check_refused({"compile", "rope"}, {"--arch sm_90a"});
  check_refused({"compile", "rope", "--arch", "sm_70"}, {"'sm_70'", "sm_80, "});
  check_refused({"compile", "gemm", "--arch", "sm_80"}, {"'gemm'", "rope, flash"});
  check_refused(with("--dtype", "fp4"), {"'fp4'", "f16, bf16"});
  check_refused(with("--head-dim", "0"), {"--head-dim"});
  check_refused(with("--head-dim", "63"), {"head dim", "63"});
  check_refused(with("--config", "BLOCK_WIDTH"), {"NAME=NUMBER"});
  check_refused(with("--config", "BLOCK_WIDTH=6x"), {"NAME=NUMBER"});
  check_refused(with("--config", "WIDTH=64"), {"no constant WIDTH", "BLOCK_WIDTH"});
  CHECK(!fs::exists(cache_dir()));

  write("cache", "a file, where a folder should be");
  check_refused({"compile", "append", "--arch", "sm_80"}, {"NEREID_CACHE_DIR"});
}

TEST_CASE_FIXTURE(Interpreted, "command: verify prints errors, and a second run compiles nothing") {
  variables.emplace_back("NEREID_LOG=1");
  const Words verify = {"verify", "rope", "--sequences", "1x5:5", "--config", "BLOCK_HEIGHT=2"};
  const ProcessResult first = nereid(verify);
  check_words(first.errors, {"compiled nereid_rope", "BLOCK_HEIGHT=2 "});
  check_words(first.output, {"error", "limit", "rope 1x5:5", "interpreter", "yes"});
  const ProcessResult second = nereid(verify);
  CHECK(second.errors.starts_with("nereid: loaded nereid_rope"));
  CHECK(second.output == first.output);

  const json row = json_of(verify).at(0);
  CHECK(row["passed"] == true);
  CHECK(row["error"] <= row["limit"]);
}

TEST_CASE_FIXTURE(Interpreted, "command: the flags of attention reach the kernel that is checked") {
  variables.emplace_back("NEREID_LOG=1");
  const auto check_flags = [&](const std::string& flags,
                               std::initializer_list<std::string_view> constants) {
    const ProcessResult result =
        nereid(split("verify --q-heads 2 --kv-heads 1 --head-dim 64 --sequences 2x5:70 " + flags));
    CHECK_MESSAGE(result.status == 0, result.output, result.errors);
    check_words(result.errors, constants);
  };
  check_flags(
      "flash --value-dim 32 --window 9 --soft-cap 30 --alibi --sinks --mask --bias f16 --packed "
      "--scale -0.1 --strided",
      {"VALUE_DIM=32", "WINDOW=1", "SOFT_CAP=1", "ALIBI=1", "SINKS=1", "MASK=1", "BIAS_DTYPE=f16",
       "PACKED=1", "SCALE_FIRST=1", "STRIDED=1"});
  check_flags("paged --kv-dtype i8 --dtype f16 --batch-invariant --tree --token-major",
              {"KV_DTYPE=i8", " DTYPE=f16", "INVARIANT=1", "TREE=1"});
}

TEST_CASE_FIXTURE(Interpreted, "command: compile warms all that a shared prefix needs") {
  const std::string shape =
      " paged --q-heads 2 --kv-heads 1 --head-dim 64 --shared-prefix 128 --config num_warps=4";
  const json compiled = json_of(split("compile --arch sm_90a" + shape));
  CHECK(json_of(split("verify --sequences 3x1:150" + shape)).at(0)["passed"] == true);
  int interpreted = 0;
  for (const json& entry : json_of({"cache", "list"})) {
    const auto has_same = [&](const char* field) {
      return std::ranges::any_of(compiled,
                                 [&](const json& row) { return row[field] == entry[field]; });
    };
    if (has_same("key")) continue;
    ++interpreted;
    CHECK_MESSAGE(has_same("constants"), entry.dump());
  }
  CHECK(interpreted == 2);  // The search, and attention.
}

TEST_CASE_FIXTURE(WithoutGpu, "command: a flag that does not apply to the operation is refused") {
  for (const std::string command : {"compile", "verify", "tune", "bench"}) {
    check_refused(split(command + " rope --window 8"),
                  {"--window does not apply to rope", "flash, paged"});
  }
  for (const std::string request :
       {"flash --kv-dtype e4m3", "flash --page-size 16", "flash --shared-prefix 64",
        "flash --batch-invariant", "append --token-major", "append --no-causal", "merge --sinks",
        "merge --value-dim 64", "merge --kv-heads 2", "rope --out-dtype f16"}) {
    check_refused(split("compile --arch sm_80 " + request),
                  {"does not apply to", split(request)[0]});
  }
  check_refused(split("verify --alibi"), {"--alibi", "operation"});
  check_refused(split("verify flush --alibi"), {"'flush'", "rope, flash"});
  check_refused(split("verify flash --window -1"), {"--window"});
  check_refused(split("verify flash --bias yes"), {"'yes'", "f16, bf16"});
  check_refused(split("verify paged --shared-prefix 64 --batch-invariant"), {"excludes"});
  check_refused(split("compile flash --arch sm_80 --soft-cap -1"), {"soft_cap"});
  CHECK(!fs::exists(cache_dir()));
}

TEST_CASE_FIXTURE(Interpreted, "command: verify exits with 1 if a kernel is wrong") {
  // The twin's sine becomes a cosine.
  variables.emplace_back("NEREID_HOST_COMPILER=c++ -D__builtin_sinf=__builtin_cosf");
  CHECK(json_of({"verify", "--workloads", workloads({header, small_row})}, 1).at(0)["passed"] ==
        false);
}

TEST_CASE_FIXTURE(Interpreted, "command: the interpreter neither tunes nor times") {
  const std::string csv = path() / "results.csv";
  check_refused({"tune", "rope"}, {"no GPU times", "NEREID_INTERPRET"});
  check_refused({"bench", "rope", "--csv", csv}, {"no GPU times", "NEREID_INTERPRET"});
  CHECK(fs::is_empty(path()));
}

TEST_CASE_FIXTURE(Interpreted,
                  "command: bench tries its output file first, and spares an old one") {
  check_refused({"bench", "--csv", path() / "missing" / "out.csv"}, {"cannot open", "out.csv"});
  check_refused({"bench", "--csv", path()}, {"cannot open", "directory"});
  const std::string old = write("old.csv", "old results");
  check_refused({"bench", "--csv", old}, {"no GPU times"});
  CHECK(read_file(old) == "old results");
}

TEST_CASE_FIXTURE(Command, "command: bench spares an old file if no row is timed, and its input") {
  variables = with_fake_gpu({});  // It launches nothing, so every result is wrong.
  const std::string old = write("old.csv", "old results");
  const std::string input = workloads({header, small_row});
  const ProcessResult result = nereid({"bench", "--workloads", input, "--csv", old});
  CHECK(result.status == 1);
  check_words(result.errors, {"small is wrong", "old.csv was not written"});
  CHECK(read_file(old) == "old results");
  check_refused({"bench", "--workloads", input, "--csv", path() / "." / "workloads.csv"},
                {"which is the input"});
}

TEST_CASE_FIXTURE(WithoutGpu, "command: flags take the names and numbers that people write") {
  variables.push_back("NEREID_NVRTC=" + (program_folder() / "fake-cuda/libcuda.so.1").string());
  const auto constants = [&](const std::string& flags) {
    return json_of(split("compile append --arch sm_90a " + flags)).at(0)["constants"];
  };
  const json wanted = constants("--dtype f16 --kv-dtype e4m3 --head-dim 64 --config num_warps=2");
  CHECK(constants("--dtype float16 --kv-dtype fp8 --head-dim 064 --config num_warps=2.0") ==
        wanted);
  CHECK(constants("--dtype bfloat16 --kv-dtype int8") == constants("--dtype BF16 --kv-dtype i8"));
}

TEST_CASE_FIXTURE(Interpreted, "command: text from a file cannot steer the terminal") {
  const std::string file = workloads({header, "\x1b[2J\xc2\x9b\xe9 \\ caf\xc3\xa9 ", small_row,
                                      "\x1b]0;title\a", odd_head_dim_row});
  const ProcessResult result = nereid({"verify", "--workloads", file});
  check_words(result.output, {"\\x1b[2J\\x9b\\xe9 \\ caf\xc3\xa9 small "});
  check_words(result.errors, {"\\x1b]0;title\\x07odd: "});
  check_words(nereid({"verify", "--workloads", file, "--json"}).output, {"\\u001b[2J\\u009b"});
  check_refused({"verify", "--workloads", workloads({header, "a,\x1b[2J"})}, {"'\\x1b[2j'"});
  const std::string records = write("a.yaml", R"(version: "\e[2J")");
  check_refused({"tune", "--merge", records}, {"'\\x1b[2J'"});
}

TEST_CASE_FIXTURE(Interpreted, "command: Ctrl-C during a compile leaves no file behind") {
  const fs::path temporary = path() / "tmp";
  fs::create_directory(temporary);
  const std::string compiler = write("interrupted", "kill -INT $PPID");
  variables.insert(variables.end(),
                   {"TMPDIR=" + temporary.string(), "NEREID_HOST_COMPILER=sh " + compiler});
  // A shell's background job ignores the signal, and so would the command.
  variables.insert(variables.end(), {"env", "--default-signal=INT"});
  CHECK(nereid({"verify", "rope"}).status == 130);
  CHECK(fs::is_empty(temporary));
}

TEST_CASE_FIXTURE(WithoutGpu, "command: info shows each kind of a model's layers") {
  const std::string model =
      write("config.json", R"({"model_type": "gpt_oss", "num_attention_heads": 64})");
  const json rows = json_of({"info", "--model", model, "--tp", "2"});
  REQUIRE(rows.size() == 2);
  json wanted = json::parse(R"({"q_heads": 32, "kv_heads": 4, "head_dim": 64, "value_dim": 64,
      "window": 128, "sinks": true, "position_axes": 1, "rotary_dim": 64, "interleaved": false,
      "qk_norm": false, "soft_cap": null, "alibi": false, "chunk": null, "kv_lora_rank": null,
      "causal": true, "dtype": "bf16"})");
  CHECK(rows[0] == wanted);
  wanted["window"] = nullptr;
  CHECK(rows[1] == wanted);
  check_words(nereid({"info", "--model", path()}).output, {"q_heads", "128"});
  check_refused({"info", "--model", write("config.json", R"({"kv_groups": 2})")},
                {"config.json", "kv_groups"});
}

TEST_CASE_FIXTURE(Interpreted, "command: verify takes a model, at short lengths") {
  const std::string model = write(
      "config.json", R"({"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64})");
  const json rows = json_of({"verify", "--model", model, "--tp", "2", "--only", "rope,decode"});
  REQUIRE(rows.size() == 2);
  CHECK(rows[0]["workload"] == "decode 2x1:300");
  CHECK(rows[1]["workload"] == "rope 1x20:20");
  check_refused({"bench", "--model", model}, {"no GPU times"});
}

TEST_CASE_FIXTURE(Interpreted, "command: a workload that fails costs no other its row") {
  const std::string file = workloads({header, small_row, odd_head_dim_row, small_row});
  CHECK(json_of({"verify", "--workloads", file}, 2).size() == 2);
  check_words(nereid({"verify", "--workloads", file}).errors, {"odd: ", "63"});
  CHECK(json_of({"verify", "--workloads", file, "--only", "sm"}).size() == 2);
  check_refused({"verify", "--workloads", file, "--only", "sm,large"}, {"'large'"});
}

TEST_CASE_FIXTURE(Interpreted, "command: a workloads file is read as a spreadsheet saves it") {
  const json plain = json_of({"verify", "--workloads", workloads({header, small_row})});
  const std::string saved = workloads(
      {"\xef\xbb\xbf# A comment\r\n",
       "op,name,notes,dtype,kv_dtype,q_heads,kv_heads,head_dim,causal,page_size,shared_prefix,"
       "sequences\r\n",
       "ROPE, small ,\"one, \"\"two\"\"\",F16,f16,2,1,\"64\",FALSE,0,0,1x5:5\r\n",
       ",,,,,,,,,,,\r\n"});
  CHECK(json_of({"verify", "--workloads", saved}) == plain);
  check_words(nereid({"verify", "--workloads", saved}).errors, {"ignored columns", "notes"});
}

TEST_CASE_FIXTURE(Interpreted, "command: a wrong workloads file is refused before anything runs") {
  const auto check_row = [&](std::string_view row, std::string_view cause) {
    check_refused({"verify", "--workloads", workloads({header, small_row, row})},
                  {"workloads.csv:3", cause});
  };
  check_row("a,rope,f16,f16,2,1,6.4,0,0,0,1x5:5", "head_dim is '6.4'");
  check_row("a,gemm,f16,f16,2,1,64,0,0,0,1x5:5", "'gemm'");
  check_refused({"verify", "--workloads", workloads({header})}, {"no workload"});
  check_refused({"verify", "--workloads", path() / "missing.csv"}, {"missing.csv"});
  check_refused({"verify", "--workloads", ""}, {"--workloads"});
  CHECK(!fs::exists(cache_dir()));
}

TEST_SUITE_END();

}  // namespace
}  // namespace nereid::test
