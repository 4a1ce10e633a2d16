// The interpreter finds bugs, and works with the host's tools. Missing waits are tested beside the
// operations, in hw_*_test.cpp.
#include <algorithm>

#include "tests/harness/sandbox.hpp"
#include "tests/kernel_templates/probe.hpp"

namespace nereid::test {
namespace {

using hw::u32;

std::vector<u32> run_fault(const std::string& kernel, int threads, unsigned blocks = 1) {
  u32 data[96] = {};
  run_probe({"faults.cuh", kernel, threads, blocks}, data, interpreter());
  return {std::begin(data), std::end(data)};
}

void check_fault(const std::string& kernel, int threads,
                 std::initializer_list<std::string_view> words) {
  check_error(ErrorCode::device_failed, words, [&] { run_fault(kernel, threads); });
}

/// The file and line of some code in faults.cuh.
std::string place_of(std::string_view code) {
  constexpr std::string_view path = "tests/kernels/faults.cuh";
  const std::string_view text = test_files().at(path);
  return fmt::format("({}:{})", path,
                     1 + std::ranges::count(text.substr(0, text.find(code)), '\n'));
}

/// The statement is on line 3 of user/kernel.cuh.
ProcessResult interpret(const std::string& statement, const Sandbox::Words& variables = {}) {
  return Sandbox().run("nereid_interpret",
                       {"#include \"kernel_templates/hw/thread.cuh\"\n"
                        "using Ints = int*; NEREID_KERNEL(probe, 64, 1, Ints) {\n" +
                        statement + "\n}"},
                       variables);
}

Sandbox::Words with_sanitizer(Sandbox::Words variables = {}) {
  const std::string path = run_process({"c++", "-print-file-name=libasan.so"}).output;
  variables.push_back("LD_PRELOAD=" + path.substr(0, path.find('\n')));
  // Up to GCC 13, the leak check can crash on a loaded library's thread-local variables.
  variables.emplace_back("ASAN_OPTIONS=intercept_tls_get_addr=0");
  return variables;
}

TEST_SUITE_BEGIN("host");

TEST_CASE("interpreter: every block's shared memory starts as poison") {
  CHECK(run_fault("unwritten_shared_memory", 32, 3) == std::vector<u32>(96, 0xffffffff));
}

TEST_CASE("interpreter: a warp runs ahead where a barrier is missing") {
  CHECK(std::ranges::count(run_fault("missing_block_barrier", 64), 0xffffffff) == 32);
}

TEST_CASE("interpreter: a deadlock names what each warp waits on, and where") {
  check_fault("deadlock", 96,
              {"deadlock, block 0: deadlock",
               "warp 0 waits on barrier 3 " + place_of("barrier_sync(3, 64)"),
               "warp 1 waits on the mbarrier at 8 " + place_of("barrier.wait(0)"),
               "warp 2 waits on a shuffle, vote or warp sync " + place_of("threadIdx.x / 16")});
  // The fibers that were left waiting must not harm a later launch.
  CHECK(run_fault("unwritten_shared_memory", 32)[0] == 0xffffffff);
}

TEST_CASE("interpreter: a misuse of the hardware is an error") {
  check_fault("diverged_warp", 32, {"warp 0 has diverged", place_of("load_matrices(matrices")});
  check_fault("mbarrier_without_init", 32, {"thread 0", "before its init"});
  check_fault("copy_past_shared_memory", 32, {"0xc000", "outside the block's 49152 bytes"});
  check_fault("misaligned_copy", 32, {"16-byte boundary"});
  check_fault("wgmma_without_fence", 128, {"no fence"});
  check_fault("wgmma_without_wait", 128, {"wgmma in flight"});
}

TEST_CASE("interpreter: a kernel can call printf") {
  const ProcessResult result =
      interpret(R"(if (threadIdx.x % 32 == 5) printf("%u %.1f\n", threadIdx.x, 0.5F);)");
  CHECK(result.output == "5 0.5\n37 0.5\n");
}

TEST_CASE("interpreter: AddressSanitizer names the line of an access out of bounds") {
  for (const char* statement :
       {"nereid::hw::sync_block(); params[threadIdx.x + 1] = 1;",
        "nereid::hw::sync_block(); (&nereid::hw::shared_memory<int>())[threadIdx.x + 1] = 1;"}) {
    const ProcessResult result = interpret(statement, with_sanitizer());
    CHECK(result.status != 0);
    check_words(result.errors, {"heap-buffer-overflow", "WRITE of size 4", "user/kernel.cuh:3"});
  }
}

TEST_CASE("interpreter: a deadlock is still reported under AddressSanitizer") {
  const ProcessResult result = interpret("nereid::hw::barrier_sync(1, 96);", with_sanitizer());
  check_words(result.errors, {"warp 1 waits on barrier 1 (user/kernel.cuh:3)"});
  CHECK_MESSAGE(result.errors.find("==") == std::string::npos, result.errors);
}

TEST_CASE("interpreter: AddressSanitizer finds nothing in nereid verify") {
  const ProcessResult result = Sandbox().run(
      "nereid", {"verify"},
      with_sanitizer({"NEREID_INTERPRET=1", "NEREID_CACHE_DIR=" + options().cache_dir}));
  CHECK(result.errors == "");
  CHECK(result.status == 0);
}

TEST_SUITE_END();

}  // namespace
}  // namespace nereid::test
