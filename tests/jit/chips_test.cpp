// The interpreter as each supported chip. default_configs_test.cpp runs their default configs.
#include "tests/harness/chips.hpp"

#include "tests/harness/command.hpp"
#include "tests/kernel_templates/probe.hpp"

namespace nereid::test {
namespace {

hw::u32 run_newer(Runtime& chip, const std::string& kernel, int cluster_blocks = 1) {
  hw::u32 data = 0;
  run_probe({.file = "newer.cuh", .kernel = kernel, .cluster_blocks = cluster_blocks}, data, chip);
  return data;
}

TEST_SUITE_BEGIN("host");

TEST_CASE("chips: the interpreter has the architecture and the count that it is given") {
  const auto described = [](const RuntimeOptions& chosen) {
    const DeviceInfo device = Runtime(chosen).device();
    return fmt::format("{}:{}", device.arch, device.multiprocessors);
  };
  CHECK(described({.interpret = true}) == "sm_90a:132");
  CHECK(described(acting_as("sm_89:60")) == "sm_89:60");
  CHECK(described(acting_as("sm_90:78")) == "sm_90a:78");
  CHECK(described(acting_as("sm_80")) == "sm_80:108");
}

TEST_CASE("chips: a wrong name or count is refused when the runtime is made") {
  for (const char* wrong : {"sm_75", "a100", "89:128", ":128", "sm_89,128", ""}) {
    check_error(ErrorCode::invalid_argument, {"NEREID_INTERPRET_CHIP", wrong, "sm_80, sm_86"},
                [&] { const Runtime refused(acting_as(wrong)); });
  }
  for (const char* wrong : {"sm_89:", "sm_89:0", "sm_89:-1", "sm_89:1025", "sm_89:1:2"}) {
    check_error(ErrorCode::invalid_argument, {"NEREID_INTERPRET_CHIP", wrong, "1 to 1024"},
                [&] { const Runtime refused(acting_as(wrong)); });
  }
}

TEST_CASE("chips: an instruction that the chip lacks is an error, with its line") {
  Runtime ada(acting_as("sm_89"));
  Runtime blackwell(acting_as("sm_120"));
  const auto check_lacks = [](Runtime& chip, const char* kernel, std::string_view instruction) {
    check_error(
        ErrorCode::device_failed,
        {fmt::format("{} has no {} (tests/kernels/newer.cuh:", chip.device().arch, instruction)},
        [&] { run_newer(chip, kernel); });
  };
  for (const auto& [kernel, instruction] : {std::pair{"cluster_barrier", "barrier.cluster"},
                                            {"remote_shared_memory", "mapa"},
                                            {"election", "elect.sync"},
                                            {"expected_bytes", "mbarrier.arrive.expect_tx"},
                                            {"mbarrier_wait", "mbarrier.try_wait"},
                                            {"map_prefetch", "prefetch.tensormap"},
                                            {"box_prefetch", "cp.async.bulk.prefetch.tensor"}}) {
    check_lacks(ada, kernel, instruction);
    CHECK_NOTHROW(run_newer(blackwell, kernel));
  }
  check_lacks(ada, "box_copy", "cp.async.bulk.tensor");
  for (const auto& [kernel, instruction] :
       {std::pair{"warpgroup_fence", "wgmma"}, {"register_budget", "setmaxnreg"}}) {
    check_lacks(ada, kernel, instruction);
    check_lacks(blackwell, kernel, instruction);
    CHECK_NOTHROW(run_newer(interpreter(), kernel));
  }
  CHECK(run_newer(ada, "dependent_launch") == 1);
}

TEST_CASE("chips: a launch must fit the chip's clusters and shared memory") {
  Runtime ada(acting_as("sm_89"));
  Runtime small(acting_as("sm_120:4"));
  check_error(ErrorCode::device_failed, {"sm_89", "no clusters of 2"},
              [&] { run_newer(ada, "dependent_launch", 2); });
  CHECK_NOTHROW(run_newer(small, "cluster_barrier", 4));
  check_error(ErrorCode::device_failed, {"4 multiprocessors", "no clusters of 5"},
              [&] { run_newer(small, "cluster_barrier", 5); });

  const auto load = [&](std::size_t shared_bytes) {
    std::ignore = ada.state().dispatcher(nullptr).kernels().get({.name = "dependent_launch",
                                                                 .path = "tests/kernels/newer.cuh",
                                                                 .threads = 32,
                                                                 .shared_bytes = shared_bytes,
                                                                 .files = test_files()});
  };
  CHECK_NOTHROW(load(101'376));
  check_error(ErrorCode::device_failed, {"101377 bytes", "sm_89 has 101376"},
              [&] { load(101'377); });
}

TEST_CASE("chips: only hw/ reads __CUDA_ARCH__, since the interpreter does not define it") {
  for (const auto& [path, text] : embedded_files()) {
    if (!path.starts_with("kernel_templates/hw/"))
      CHECK_MESSAGE(text.find("__CUDA_ARCH") == std::string_view::npos, std::string(path));
  }
}

TEST_CASE_FIXTURE(Interpreted, "chips: nereid verify passes as each") {
  variables.push_back("NEREID_CACHE_DIR=" + test::options().cache_dir);
  for (const std::string chip : tested_chips) {
    CAPTURE(chip);
    variables.push_back("NEREID_INTERPRET_CHIP=" + chip);
    CHECK(chip.starts_with(json_of({"info"})["arch"].get<std::string>()));
    const json rows = json_of({"verify"});
    CHECK(rows.size() >= 14);
    for (const json& row : rows) CHECK_MESSAGE(row["passed"] == true, row.dump());
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace nereid::test
