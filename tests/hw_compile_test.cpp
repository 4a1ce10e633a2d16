// Without a GPU the probes run only against the host twin, so this holds them against hw/ itself.
#include "jit/nvrtc.hpp"
#include "tests/probe.hpp"

namespace nereid::test {
namespace {

std::string assembler_log(const std::string& file, std::string_view arch) {
  const jit::KernelSpec spec{
      .name = "probes", .path = "tests/kernels/" + file, .files = &test_files()};
  const jit::Nvrtc nvrtc(jit::Chip::named(arch), options().nvrtc, 0);
  return runtime().state().disk().find_or_build(spec, nvrtc).entry.build.log;
}

TEST_CASE("hw: every probe compiles for the oldest chip that has its operations" *
          doctest::test_suite("host")) {
  check_words(assembler_log("threads.cuh", "sm_80"), {"'named_barriers' for 'sm_80'"});
  check_words(assembler_log("numbers.cuh", "sm_80"), {"'conversions' for 'sm_80'"});
  check_words(assembler_log("ampere.cuh", "sm_80"), {"'mma_f16' for 'sm_80'"});

  const std::string log = assembler_log("hopper.cuh", "sm_90a");
  // The assembler adds a wait to a product whose accumulator has left the registers.
  CHECK_MESSAGE(log.find("wait is injected") == std::string::npos, log);
  // A block that started with fewer registers than it hands out would wait for them for ever.
  const std::size_t report = log.find("Used ", log.find("'register_hand_over' for 'sm_90a'"));
  CHECK_MESSAGE(log.substr(report).starts_with("Used 168 registers"), log);
}

}  // namespace
}  // namespace nereid::test
