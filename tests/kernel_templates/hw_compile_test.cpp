// Without a GPU the probes run only against the host twin, so this holds them against hw/ itself.
#include "jit/nvrtc.hpp"
#include "operations/built_in.hpp"
#include "tests/kernel_templates/probe.hpp"

namespace nereid::test {
namespace {

std::string assembler_log(const std::string& file, std::string_view arch) {
  const jit::KernelSpec spec{
      .name = "probes", .path = "tests/kernels/" + file, .files = test_files()};
  const jit::Nvrtc nvrtc(Chip::named(arch), options().nvrtc, 0);
  return runtime().state().disk().find_or_build(spec, nvrtc).entry.build.log;
}

TEST_CASE("hw: every probe compiles for the oldest chip that has its operations" *
          doctest::test_suite("host")) {
  check_words(assembler_log("threads.cuh", "sm_80"), {"'named_barriers' for 'sm_80'"});
  check_words(assembler_log("numbers.cuh", "sm_80"), {"'conversions' for 'sm_80'"});
  check_words(assembler_log("pairs.cuh", "sm_80"), {"'pair_arithmetic' for 'sm_80'"});
  check_words(assembler_log("ampere.cuh", "sm_80"), {"'mma_f16' for 'sm_80'"});

  const std::string log = assembler_log("hopper.cuh", "sm_90a");
  // The assembler adds a wait to a product whose accumulator has left the registers.
  CHECK_MESSAGE(log.find("wait is injected") == std::string::npos, log);
  // A block that started with fewer registers than it hands out would wait for them for ever.
  const std::size_t report = log.find("Used ", log.find("'register_hand_over' for 'sm_90a'"));
  CHECK_MESSAGE(log.substr(report).starts_with("Used 168 registers"), log);
}

TEST_CASE("maxnreg limits a kernel's registers, and never lets a block outgrow a multiprocessor" *
          doctest::test_suite("host")) {
  const Chip chip = Chip::named("sm_90a");
  const autotune::Operation& operation = rope_kernel().operation();
  const Key key = reachable_keys(RopeShape{Dtype::f32, 512, 512, 256}, {}).front();
  const auto registers = [&](int num_warps, int maxnreg) {
    const Config changes{{{"BLOCK_HEIGHT", 1024}, {"BLOCK_WIDTH", 128}}, num_warps, 0, 0, maxnreg};
    const jit::KernelSpec spec =
        operation.spec(key, operation.default_config(key, chip, changes), chip);
    const jit::Nvrtc nvrtc(chip, options().nvrtc, 0);
    return runtime().state().disk().find_or_build(spec, nvrtc).entry.registers();
  };
  CHECK(registers(1, 0) > 40);
  CHECK(registers(1, 40) <= 40);
  CHECK(registers(1, 24) <= 24);
  CHECK(registers(32, 255) <= 64);
}

}  // namespace
}  // namespace nereid::test
