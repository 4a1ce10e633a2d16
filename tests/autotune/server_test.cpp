// Threads, forks, exits, bad homes and mismatched versions, each in a process of its own.
#include <thread>

#include <fmt/format.h>

#include "tests/harness/add_operation.hpp"
#include "tests/harness/child.hpp"
#include "tests/harness/fake_gpu.hpp"
#include "tests/harness/gate.hpp"
#include "tests/harness/sandbox.hpp"
#include "tests/harness/support.hpp"

namespace nereid::test {
namespace {

namespace fs = std::filesystem;

struct Server : Sandbox {
  [[nodiscard]] ProcessResult on_fake_gpu(const std::string& scenario, Words variables = {}) const {
    return run("nereid_server", {scenario}, with_fake_gpu(std::move(variables)));
  }

  /// On the GPU or in the interpreter, with the suite's kernels.
  [[nodiscard]] ProcessResult on_device(const std::string& scenario) const {
    return run("nereid_server", {scenario}, {"NEREID_CACHE_DIR=" + test::options().cache_dir});
  }
};

void check_clean(const ProcessResult& result, const std::string& output = "") {
  CHECK(result.status == 0);
  CHECK(result.errors == "");
  CHECK(result.output == output);
}

void check_fork_is_refused(const ProcessResult& result) {
  check_clean(result, result.output);
  check_words(result.output, {"forked after its parent had used the GPU", "spawn"});
}

void check_one_warning(const ProcessResult& result, std::string_view cause) {
  CHECK(result.status == 0);
  CHECK(std::ranges::count(result.errors, '\n') == 1);
  check_words(result.errors, {"warning", cause, "Kernels stay in memory"});
}

void check_refused(const ProcessResult& result, std::initializer_list<std::string_view> words) {
  CHECK(result.status == 2);
  check_words(result.errors, words);
}

TEST_CASE_FIXTURE(Server, "server: a child that was forked before any call works") {
  check_clean(on_device("fork-before-use"), "the child works\n");
}

TEST_CASE_FIXTURE(Server, "server: one forked later works in the interpreter, or is told why not") {
  const ProcessResult result = on_device("fork-after-use");
  on_gpu() ? check_fork_is_refused(result) : check_clean(result, "the child works\n");
  check_fork_is_refused(on_fake_gpu("fork-after-use"));
}

TEST_CASE_FIXTURE(Server, "server: a static's destructor may call, and a module may be unloaded") {
  check_clean(on_device("call-at-exit"));
  check_clean(on_fake_gpu("call-at-exit"));
  check_clean(on_device("compile-at-exit"));
  // The interpreter's stacks keep a module loaded until their thread ends.
  check_clean(on_gpu() ? on_device("unload") : on_fake_gpu("unload"));
}

TEST_CASE_FIXTURE(Server, "server: 16 threads share a GPU" * needs_gpu()) {
  check_clean(on_device("threads"));
}

TEST_CASE_FIXTURE(Server, "server: a million calls grow no memory on a GPU" * needs_gpu()) {
  check_clean(on_device("million-calls"));
}

TEST_SUITE_BEGIN("host");

TEST_CASE_FIXTURE(Server, "server: 16 threads compile each kernel once") {
  check_clean(on_fake_gpu("threads"));
}

TEST_CASE_FIXTURE(Server, "server: a compile holds up no warm call, and no other compile") {
  check_clean(on_fake_gpu("slow-compile"));
}

TEST_CASE_FIXTURE(Server, "server: a million calls of varying lengths grow no heap") {
  check_clean(on_fake_gpu("million-calls"));
}

TEST_CASE_FIXTURE(Sandbox, "server: a child that is forked during a compile does not wait for it") {
  Gate gate;
  const std::string script =
      write("compiler", fmt::format("cat {} 2>/dev/null; exec c++ \"$@\"", gate.path().string()));
  Runtime shared({.interpret = true, .host_compiler = "sh " + script});
  const auto add = [&] {
    Sums sums(shared);
    sums.add();
    return sums.are(1);
  };
  const std::jthread compiling([&] { CHECK(add()); });
  gate.await_compiler();
  CHECK(Child(add).succeeds());
  gate.open();
}

TEST_CASE_FIXTURE(Server, "server: calls work with a home that is missing or cannot be written") {
  const auto with_home = [&](const std::string& home) {
    return on_fake_gpu("once", {"NEREID_CACHE_DIR=", "XDG_CACHE_HOME=", "HOME=" + home});
  };
  check_clean(with_home(""));
  check_one_warning(with_home("/proc/no-home"), "/proc/no-home");
  check_one_warning(with_home(write("file", "")), "Not a directory");

  // As /tmp is.
  const fs::path cache = path() / ".cache/nereid";
  fs::permissions(path(), fs::perms::all);
  check_clean(with_home(path()));
  CHECK(fs::status(cache).permissions() == fs::perms::owner_all);
  CHECK(!fs::is_empty(cache / "kernels"));
  fs::permissions(cache, fs::perms::all);
  check_one_warning(with_home(path()), "another user can write");
}

TEST_CASE_FIXTURE(Server, "server: calls work on a full disk, and leave nothing there") {
  const std::string server = program_folder() / "nereid_server";
  const Words limited = {"-c", "trap '' XFSZ; ulimit -f 4; exec \"$0\" once", server};
  check_one_warning(run("/bin/sh", limited, with_fake_gpu({})), "cannot write");
  CHECK(fs::is_empty(cache_dir() / "kernels"));
}

TEST_CASE_FIXTURE(Server, "server: a driver and an NVRTC that do not suit are both named") {
  const std::string old_driver = "FAKE_DRIVER_VERSION=12040";
  check_refused(on_fake_gpu("once", {old_driver}), {"NVRTC 13.0", "too new", "CUDA 12.4"});
  check_refused(on_fake_gpu("once", {"FAKE_NVRTC_VERSION=12020"}), {"NVRTC 12.2", "12.3 or later"});
  check_refused(run("nereid", {"compile", "merge", "--arch", "sm_120"}, with_fake_gpu({})),
                {"NVRTC 13.0", "does not know sm_120"});

  check_clean(on_fake_gpu("once"));  // The cache now has kernels that are too new.
  check_refused(on_fake_gpu("once", {old_driver, "NEREID_NVRTC=/missing"}),
                {"compiled by NVRTC 13.0", "driver of CUDA 12.4", "/missing"});
  check_clean(on_fake_gpu("once", {old_driver, "FAKE_NVRTC_VERSION=12090"}));
}

TEST_SUITE_END();

}  // namespace
}  // namespace nereid::test
