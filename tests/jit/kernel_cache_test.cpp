// From a template to a loaded kernel: keys, compile errors, and the caches on disk and in memory.
#include <latch>
#include <set>
#include <thread>

#include "autotune/runtime_state.hpp"
#include "jit/interpreter/host_compiler.hpp"
#include "jit/nvrtc.hpp"
#include "tests/harness/add_operation.hpp"
#include "tests/harness/sandbox.hpp"
#include "tests/harness/support.hpp"

namespace nereid::test {
namespace {

namespace fs = std::filesystem;

jit::Nvrtc nvrtc_for(std::string_view arch, const std::string& library = options().nvrtc) {
  return {Chip::named(arch), library, 0};
}

/// A user's own template, with a header.
struct UserKernel {
  jit::KernelSpec spec{
      .name = "user",
      .path = "user/kernel.cuh",
      .constants = {{"SIZE", 1}, {"DTYPE", Dtype::f16}},
      .threads = 32,
      .files = {{"user/kernel.cuh",
                 "#include \"kernel_templates/hw/thread.cuh\"\n"
                 "#include \"user/header.h\"\n"
                 "NEREID_KERNEL(user, 32, 1, Params) { *params.out = SIZE; }\n"},
                {"user/header.h", "#pragma once\nstruct Params { int* out; };\n"}}};

  [[nodiscard]] std::string key(const jit::Toolchain& toolchain = nvrtc_for("sm_80")) const {
    return jit::cache_key(toolchain.recipe(spec));
  }
};

/// Runs the operation in a new runtime, and says how its kernel came.
KernelInfo first_use(const RuntimeOptions& chosen) {
  Runtime fresh(chosen);
  Sums sums(fresh);
  const Choice choice = sums.add();
  CHECK(sums.are(1));
  return choice.kernel;
}

fs::path entry_path(const Sandbox& sandbox, const std::string& key) {
  return sandbox.cache_dir() / "kernels" / (key + ".kernel");
}

TEST_CASE("kernel cache: a second runtime compiles nothing, and needs no NVRTC") {
  Sandbox sandbox;
  RuntimeOptions chosen = sandbox.options();
  CHECK(first_use(chosen).compiled);
  chosen.nvrtc = sandbox.path() / "no-libnvrtc.so";
  CHECK(!first_use(chosen).compiled);

  chosen = sandbox.options();
  chosen.always_compile = true;
  CHECK(first_use(chosen).compiled);
}

TEST_CASE("kernel cache: a binary that the device refuses is compiled again") {
  Sandbox sandbox;
  const fs::path path = entry_path(sandbox, first_use(sandbox.options()).key);
  auto entry = jit::CacheEntry::parse(read_file(path).value_or("")).value_or(jit::CacheEntry{});
  entry.build.binary = "a binary from a compiler of the future";
  write_file(path, entry.serialise());
  CHECK(first_use(sandbox.options()).compiled);
  CHECK(!first_use(sandbox.options()).compiled);
}

TEST_CASE("kernel cache: 16 threads that miss together compile once") {
  constexpr int count = 16;
  Sandbox sandbox;
  RuntimeOptions chosen = sandbox.options();
  Sandbox::Words messages;
  chosen.log = [&](LogTopic, std::string_view message) { messages.emplace_back(message); };
  Runtime shared(chosen);
  std::latch ready(count);
  {
    std::vector<std::jthread> threads(count);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        Sums sums(shared);
        ready.arrive_and_wait();
        sums.add();
        CHECK(sums.are(1));
      });
    }
  }
  REQUIRE(messages.size() == 1);
  check_words(messages[0], {"compiled nereid_add", "AMOUNT=1"});
}

TEST_SUITE_BEGIN("host");

TEST_CASE("kernel cache: the key covers source, headers, constants, flags and architecture") {
  std::set<std::string> keys;
  const auto is_new = [&](const std::string& key) { return keys.insert(key).second; };
  UserKernel kernel;
  CHECK(is_new(kernel.key()));
  CHECK(is_new(kernel.key(nvrtc_for("sm_89"))));
  CHECK(is_new(kernel.key(jit::HostCompiler("c++ -O1"))));
  CHECK(is_new(kernel.key(jit::HostCompiler("c++ -O0"))));
  kernel.spec.constants["SIZE"] = 2;
  CHECK(is_new(kernel.key()));
  kernel.spec.constants["DTYPE"] = Dtype::bf16;
  CHECK(is_new(kernel.key()));
  kernel.spec.max_registers = 64;
  CHECK(is_new(kernel.key()));
  kernel.spec.files["user/header.h"] = "struct Params { long* out; };";
  CHECK(is_new(kernel.key()));
  kernel.spec.files["kernel_templates/hw/thread.cuh"] = "// A header of the library's has changed.";
  CHECK(is_new(kernel.key()));
  kernel.spec.files["user/kernel.cuh"] = "// The template has changed.";
  CHECK(is_new(kernel.key()));

  kernel.spec.files["user/unused.h"] = "// Nothing includes this.";
  CHECK(!is_new(kernel.key()));
  CHECK(!is_new(kernel.key(nvrtc_for("sm_80", "another/libnvrtc.so"))));
}

TEST_CASE_FIXTURE(UserKernel, "kernel cache: a compile error has the template's file and line") {
  spec.files["user/header.h"] = "#pragma once\nstruct Params { int* out; };\nmissing_type value;\n";
  spec.constants.erase("SIZE");
  const auto build = [&](const jit::Toolchain& toolchain) {
    std::ignore = toolchain.build(toolchain.recipe(spec));
  };
  check_error(ErrorCode::compile_failed,
              {"user/header.h(3)", "user/kernel.cuh(3)", "SIZE", "sm_80"},
              [&] { build(nvrtc_for("sm_80")); });
  check_error(ErrorCode::compile_failed, {"user/header.h:3", "user/kernel.cuh:3", "SIZE"},
              [&] { build(jit::HostCompiler("c++")); });
  spec.files.erase("user/header.h");
  check_error(ErrorCode::compile_failed, {"user/kernel.cuh:2", "user/header.h"},
              [&] { build(nvrtc_for("sm_80")); });
}

TEST_CASE_FIXTURE(UserKernel, "kernel cache: a constant must be a name and an int") {
  spec.constants["SIZE"] = std::int64_t{1} << 32;
  check_error(ErrorCode::invalid_argument, {"SIZE", "4294967296"}, [&] { std::ignore = key(); });
  spec.constants = {{"TWO WORDS", 1}};
  check_error(ErrorCode::invalid_argument, {"TWO WORDS"}, [&] { std::ignore = key(); });
}

TEST_CASE_FIXTURE(UserKernel, "kernel cache: a missing compiler is named, with the remedy") {
  Sandbox sandbox;
  Runtime fresh(sandbox.options());
  jit::DiskCache& disk = fresh.state().disk();
  const jit::Nvrtc missing = nvrtc_for("sm_80", sandbox.path() / "no-libnvrtc.so");
  check_error(ErrorCode::no_compiler, {"no-libnvrtc.so", "Install", "NEREID_NVRTC"},
              [&] { std::ignore = disk.find_or_build(spec, missing); });
  check_error(ErrorCode::no_compiler, {"no-such-compiler", "NEREID_HOST_COMPILER"}, [&] {
    std::ignore = disk.find_or_build(spec, jit::HostCompiler("no-such-compiler -O1"));
  });
  CHECK(!fs::exists(sandbox.cache_dir()));

  CHECK(disk.find_or_build(spec, nvrtc_for("sm_80")).compiled);
  CHECK(!disk.find_or_build(spec, missing).compiled);
}

TEST_CASE("kernel cache: no cut and no changed byte of an entry goes unnoticed") {
  const jit::CacheEntry entry{"key",   "kernel", "A=1",
                              "sm_80", "source", {"c", "log", "ptx", "bin"}};
  const std::string file = entry.serialise();
  CHECK(jit::CacheEntry::parse(file).value_or(jit::CacheEntry{}).serialise() == file);
  for (std::size_t at = 0; at < file.size(); ++at) {
    std::string changed = file;
    changed[at] ^= 1;
    CHECK(!jit::CacheEntry::parse(changed));
    CHECK(!jit::CacheEntry::parse(file.substr(0, at)));
  }
}

TEST_CASE("kernel cache: a damaged or misplaced entry is rebuilt") {
  Sandbox sandbox;
  const fs::path path = entry_path(sandbox, first_use(sandbox.options()).key);
  const std::string whole = read_file(path).value_or("");
  jit::CacheEntry of_another_key;
  of_another_key.key = "another";
  for (const std::string& content :
       {std::string(), whole.substr(0, whole.size() / 2), of_another_key.serialise()}) {
    write_file(path, content);
    CHECK(first_use(sandbox.options()).compiled);
    CHECK(!first_use(sandbox.options()).compiled);
  }
}

TEST_CASE_FIXTURE(UserKernel, "kernel cache: racing and killed writers leave one whole entry") {
  Sandbox sandbox;
  sandbox.write("cache/kernels/" + key() + ".kernel.draft-killed", "nereid kernel 1\n0123");
  const RuntimeOptions chosen = sandbox.options();
  {
    std::vector<std::jthread> writers(4);
    for (std::jthread& writer : writers) {
      writer = std::jthread([&] {
        Runtime own(chosen);
        std::ignore = own.state().disk().build(spec, nvrtc_for("sm_80"));
        CHECK(own.state().disk().read(key()));
      });
    }
  }
  CHECK(Runtime(chosen).state().disk().keys() == std::vector{key()});
}

TEST_CASE("kernel cache: one that cannot be written costs one warning") {
  Sandbox sandbox;
  sandbox.write("cache", "a file, where a folder should be");
  Runtime fresh(sandbox.options());
  Sums sums(fresh);
  sums.add(1);
  sums.add(2);
  CHECK(sums.are(3));
  REQUIRE(sandbox.warnings.size() == 1);
  check_words(sandbox.warnings[0], {sandbox.cache_dir().string(), "NEREID_CACHE_DIR"});
}

TEST_CASE("kernel cache: its folder is private, and with none, kernels stay in memory") {
  Sandbox sandbox;
  RuntimeOptions chosen = sandbox.options();
  first_use(chosen);
  CHECK(fs::status(sandbox.cache_dir()).permissions() == fs::perms::owner_all);
  chosen.cache_dir = "";
  CHECK(first_use(chosen).compiled);
  CHECK(sandbox.warnings.empty());
}

TEST_SUITE_END();

}  // namespace
}  // namespace nereid::test
