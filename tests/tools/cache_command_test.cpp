// `nereid cache`: inspecting and trimming, and the limit on the cache's size.
#include "autotune/runtime_state.hpp"
#include "tests/harness/cache_support.hpp"

namespace nereid::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr std::string_view records = "version: 1\ngpu: Some GPU\nrecords: []\n";

TEST_SUITE_BEGIN("host");

TEST_CASE_FIXTURE(MadeUpCache, "cache: compile fills it, and list, show and dump describe that") {
  const Words compile = {"compile",    "append", "--arch",  "sm_89",
                         "--head-dim", "64",     "--dtype", "f16"};
  const json compiled = json_of(compile);
  CHECK(compiled.at(0)["compiled"] == true);
  variables.emplace_back("NEREID_NVRTC=no-libnvrtc.so");
  for (const json& row : json_of(compile)) CHECK(row["compiled"] == false);

  const json entries = json_of({"cache", "list"});
  REQUIRE(entries.size() == compiled.size());
  const std::string key = entries[0]["key"];
  const json shown = json_of({"cache", "show", key.substr(0, 8)});
  CHECK(shown["kernel"] == "nereid_append");
  CHECK(shown["arch"] == "sm_89");
  CHECK(shown["registers"] > 0);
  CHECK(shown["bytes"] == fs::file_size(shown["path"].get<std::string>()));
  check_words(nereid({"cache", "show", key}).output, {"NVRTC", "ptxas"});
  check_words(nereid({"cache", "list"}).output, {key, "HEAD_DIM=64"});

  const std::string ptx = nereid({"cache", "dump", key.substr(0, 8), "--ptx"}).output;
  check_words(ptx, {".target sm_89", ".entry nereid_append"});
  CHECK(json_of({"cache", "dump", key, "--ptx"})["ptx"] == ptx);
  check_words(nereid({"cache", "dump", key, "--source"}).output, {"constexpr int HEAD_DIM = 64;"});
  CHECK(nereid({"cache", "dump", key, "--cubin"}).output.starts_with("\177ELF"));
}

TEST_CASE_FIXTURE(MadeUpCache, "cache: list has the figures, the order of use, and filters") {
  jit::CacheEntry flash = made_up_entry("aa");
  flash.kernel = "nereid_flash";
  flash.arch = "sm_90a";
  flash.constants = "DTYPE=bf16 HEAD_DIM=640";
  flash.build.log = "24 bytes spill stores\nUsed 255 registers";
  put(flash);
  const fs::path old = put(made_up_entry("bb"));
  const std::chrono::sys_seconds then = std::chrono::sys_days(2020y / 2 / 3);
  fs::last_write_time(old, std::chrono::file_clock::from_sys(then));

  const json rows = json_of({"cache", "list"});
  CHECK(rows.at(0)["last_use"] == "2020-02-03T00:00:00Z");
  CHECK(rows.at(1)["registers"] == 255);
  CHECK(rows.at(1)["spilled_bytes"] == 24);
  CHECK(rows.at(1)["shared_bytes"] == 512);
  CHECK(listed() == Words{"bb", "aa"});
  CHECK(listed({"--kernel", "flash"}) == Words{"aa"});
  CHECK(listed({"--arch", "sm_90"}) == Words{"aa"});
  CHECK(listed({"--spills"}) == Words{"aa"});
  CHECK(listed({"--constant", "HEAD_DIM=64"}) == Words{"bb"});
  CHECK(listed({"--constant", "HEAD_DIM=0640,DTYPE=bfloat16"}) == Words{"aa"});
  CHECK(listed({"--constant", "HEAD_DIM=64,DTYPE=bf16"}).empty());
  check_refused({"cache", "list", "--constant", "HEAD_DIM"}, {"NAME=VALUE"});

  const json stats = json_of({"cache", "stats"});
  CHECK(stats["entries"] == 2);
  CHECK(stats["bytes"] == rows[0]["bytes"].get<int>() + rows[1]["bytes"].get<int>());
  CHECK(stats["oldest_use"] == rows[0]["last_use"]);
}

TEST_CASE_FIXTURE(MadeUpCache, "cache: a key may be abbreviated, but must name one whole entry") {
  put(made_up_entry("ab1"));
  fs::resize_file(put(made_up_entry("ab2")), 100);
  CHECK(nereid({"cache", "dump", "AB1", "--ptx"}).output == "the ptx");
  check_refused({"cache", "show", "ab"}, {"2 keys", "more digits"});
  check_refused({"cache", "show", "xyz"}, {"'xyz'", "nereid cache list"});
  check_refused({"cache", "show", "ab2"}, {"damaged"});
  check_refused({"cache", "dump", "ab1"}, {"--source"});
  check_refused({"cache", "dump", "ab1", "--cubin", "--json"}, {"leave out --json"});
}

TEST_CASE_FIXTURE(MadeUpCache, "cache: dump --sass takes whichever disassembler is installed") {
  put(made_up_entry("aa", 3));
  const Words dump = {"cache", "dump", "aa", "--sass"};
  const auto install = [&](const std::string& name, const std::string& script) {
    fs::permissions(write("bin/" + name, "#!/bin/sh\n" + script), fs::perms::owner_all);
  };
  variables.push_back("PATH=" + (path() / "bin").string());
  check_refused(dump, {"nvdisasm or cuobjdump"});
  install("cuobjdump", R"(read -r cubin < "$2"; echo "code of $cubin")");
  CHECK(nereid(dump).output == "code of bbb\n");
  install("nvdisasm", "echo too old >&2; exit 3");
  check_refused(dump, {"nvdisasm", "too old"});
}

TEST_CASE_FIXTURE(MadeUpCache, "cache: verify finds damage, and no inspection changes anything") {
  for (const char* command : {"list", "stats", "prune", "clear"}) {
    CHECK(nereid({"cache", command}).status == 0);
  }
  check_refused({"cache", "verify"}, {"no folder", cache_dir().string()});
  CHECK(!fs::exists(cache_dir()));
  put(made_up_entry("aa"), 5h);
  write("cache/records/Some-GPU.yaml", records);
  CHECK(json_of({"cache", "verify"}).empty());

  const fs::path cut = put(made_up_entry("bb"));
  fs::resize_file(cut, 100);
  write("cache/records/Other.yaml", "version: 1\ngpu: Other\nrecords: 5\n");
  const auto before = snapshot();
  const json damaged = json_of({"cache", "verify"}, 1);
  REQUIRE(damaged.size() == 2);
  CHECK(damaged[0]["path"] == cut.string());
  check_words(damaged[1]["problem"].get<std::string>(), {"Other.yaml:1", "'records'"});
  check_words(nereid({"cache", "list"}).errors, {"bb00", "damaged"});
  CHECK(json_of({"cache", "stats"})["record_files"] == 2);
  CHECK(nereid({"cache", "show", "aa"}).status == 0);
  CHECK(nereid({"cache", "dump", "aa", "--source"}).status == 0);
  CHECK(snapshot() == before);
}

TEST_CASE_FIXTURE(MadeUpCache, "cache: prune takes the least recently used, by age or by size") {
  put(made_up_entry("aa", 10000), 2h);
  put(made_up_entry("bb", 10000), 100h);
  put(made_up_entry("cc", 10000), 30h);
  put(made_up_entry("dd", 10000), 1h);
  for (const char* wrong : {"3", "3y", "-1d", "", "9999999w"}) {
    check_refused({"cache", "prune", "--older-than", wrong}, {"--older-than"});
  }
  for (const char* wrong : {"big", "-1", "", "1.5", "1,5G", "1.5X"}) {
    check_refused({"cache", "prune", "--max-size", wrong}, {"--max-size"});
  }
  CHECK(json_of({"cache", "prune"})["removed_entries"] == 0);
  CHECK(json_of({"cache", "prune", "--older-than", "1.5d"})["removed_entries"] == 1);
  CHECK(listed() == Words{"cc", "aa", "dd"});
  for (const char* roomy : {"1.5G", "0.1 MiB", "31kb", "31000"})
    CHECK(json_of({"cache", "prune", "--max-size", roomy})["removed_entries"] == 0);
  CHECK(json_of({"cache", "prune", "--max-size", "20.5K"})["freed_bytes"] > 10000);
  CHECK(listed() == Words{"aa", "dd"});

  put(made_up_entry("ee", 1 << 20), 9h);
  variables.emplace_back("NEREID_CACHE_MAX_MIB=1");
  CHECK(json_of({"cache", "prune"})["removed_entries"] == 1);
  CHECK(listed() == Words{"aa", "dd"});
}

TEST_CASE_FIXTURE(MadeUpCache, "cache: clear takes entries and abandoned drafts, and no more") {
  const std::string entry = "cache/kernels/" + made_up_entry("dd").key + ".kernel";
  for (const std::string& name :
       Words{"cache/notes.txt", "cache/kernels/linux.kernel", "cache/kernels/cafe.kernel",
             "cache/kernels/a.kernel.draft-abcdef", entry + ".bak", entry + "/inside",
             "cache/records/Some-GPU.yaml"}) {
    backdate(write(name, records), 100h);
  }
  write(entry + ".draft-living", "");
  const auto others = snapshot();

  put(made_up_entry("aa"));
  fs::resize_file(put(made_up_entry("bb")), 0);
  backdate(write(entry + ".draft-killed", "nereid"), 2h);
  const json cleared = json_of({"cache", "clear"});
  CHECK(cleared["removed_entries"] == 2);
  CHECK(cleared["removed_drafts"] == 1);
  CHECK(snapshot() == others);
}

TEST_CASE_FIXTURE(MadeUpCache, "cache: past its limit, it evicts what was used longest ago") {
  struct Filler final : jit::Toolchain {
    [[nodiscard]] jit::Recipe recipe(const jit::KernelSpec& spec) const override {
      return {"sm_80", {}, spec.name};
    }
    [[nodiscard]] jit::Build build(const jit::Recipe& /*recipe*/) const override {
      return {"", "", "", std::string(10000, 'b')};
    }
  };
  RuntimeOptions chosen = options();
  chosen.max_cache_bytes = 35000;
  // Each use has a runtime of its own, as separate processes would.
  const auto compiles = [&](const std::string& name) {
    Runtime own(chosen);
    jit::DiskCache& disk = own.state().disk();
    for (const auto& file : disk.files()) {
      fs::last_write_time(file.path, fs::last_write_time(file.path) - 1h);
    }
    return disk.find_or_build({.name = name, .path = ""}, Filler()).compiled;
  };
  for (const char* name : {"a", "b", "c"}) CHECK(compiles(name));
  CHECK(!compiles("a"));
  CHECK(compiles("d"));
  for (const char* name : {"c", "a", "d"}) CHECK(!compiles(name));
  CHECK(compiles("b"));
  CHECK(listed().size() == 3);

  chosen.max_cache_bytes = 0;
  for (const char* name : {"e", "f"}) CHECK(compiles(name));
  CHECK(listed().size() == 5);

  // A folder that was copied without its tally is counted, and the newest entry always stays.
  fs::remove(cache_dir() / "kernels" / ".nereid-tally");
  chosen.max_cache_bytes = 11000;
  CHECK(compiles("g"));
  CHECK(!compiles("g"));
  CHECK(listed().size() == 1);
  CHECK(warnings.empty());
}

TEST_SUITE_END();

}  // namespace
}  // namespace nereid::test
