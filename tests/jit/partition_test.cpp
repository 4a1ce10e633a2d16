// Contexts that have only a part of their GPU. programs/green.cpp has the calls and their checks.
#include <cuda.h>

#include "jit/gpu.hpp"
#include "tests/harness/chips.hpp"
#include "tests/harness/command.hpp"
#include "tests/harness/fake_gpu.hpp"

namespace nereid::test {
namespace {

constexpr int first_green_streams = 12050;
constexpr bool has_green_headers = CUDA_VERSION >= first_green_streams;

void check_green_contexts(const ProcessResult& result) {
  CHECK_MESSAGE(result.status == 0, result.output, result.errors);
  CHECK(result.errors == "");
  check_words(result.output,
              {"flags 1, stream: 4 multiprocessors", "flags 1, current: 12 multiprocessors",
               "flags 0, current: 16 multiprocessors"});
}

TEST_CASE_FIXTURE(Sandbox,
                  "partitions: every operation is right in green contexts" *
                      doctest::skip(!has_green_headers || !on_gpu() || needs_hopper().data ||
                                    jit::driver_version() < first_green_streams)) {
  check_green_contexts(run("nereid_green", {}));
}

TEST_SUITE_BEGIN("host");

TEST_CASE_FIXTURE(Sandbox, "partitions: launches fit a green context, under CUDA 12 and 13" *
                               doctest::skip(!has_green_headers)) {
  for (const std::string version : {"12060", "13000"}) {
    check_green_contexts(
        run("nereid_green", {},
            with_fake_gpu({"FAKE_MULTIPROCESSORS=132", "FAKE_DRIVER_VERSION=" + version,
                           "FAKE_NVRTC_VERSION=" + version})));
  }
}

TEST_CASE_FIXTURE(Command, "partitions: a context that MPS limits has its own count and records") {
  variables = with_fake_gpu({"FAKE_MULTIPROCESSORS=132"});
  check_words(json_of({"info"})["records_file"].get<std::string>(), {"/Fake-GPU.yaml"});
  variables.emplace_back("FAKE_MPS_LIMIT=32");
  const json limited = json_of({"info"});
  CHECK(limited["multiprocessors"] == 32);
  check_words(limited["records_file"].get<std::string>(),
              {"/Fake-GPU-with-32-multiprocessors.yaml"});
}

TEST_CASE("partitions: a config whose clusters have no room gives way to the next, or is refused") {
  const JitKernel kernel({
      .name = "count_blocks",
      .source = R"(extern "C" __global__ void count_blocks(int* out) {
                     if (threadIdx.x == 0) atomicAdd(out, NUM_CTAS);
                   })",
      .parameters = {{"out", "*i32"}},
      .grid = [](const Meta& /*meta*/) { return Grid{1}; },
      .configs = {{.num_ctas = 4}, {.num_ctas = 2}, {.num_ctas = 1}},
      .outputs = {"out"},
  });
  for (const auto& [chip, blocks] : {std::pair{"sm_90a", 4}, {"sm_90a:3", 2}, {"sm_80", 1}}) {
    Runtime acting(acting_as(chip));
    const Buffer out(acting, Dtype::i32, {1});
    kernel.launch(acting, {{out.view()}});
    CHECK(out.read()[0] == blocks * blocks);
  }

  Runtime small(acting_as("sm_90a:3"));
  const Buffer out(small, Dtype::i32, {1});
  const Config four = {.num_ctas = 4};
  check_error(ErrorCode::unsupported, {"num_ctas can be 3 at most"},
              [&] { kernel.launch(small, {{out.view()}, {}, &four}); });
}

TEST_SUITE_END();

}  // namespace
}  // namespace nereid::test
