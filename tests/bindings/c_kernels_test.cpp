#include "nereid/kernels.h"
#include "tests/bindings/c_support.hpp"
#include "tests/harness/pretend_gpu.hpp"
#include "tests/harness/triton_folders.hpp"

#include "bindings/c/convert.hpp"

namespace nereid::test {
namespace {

nereid_argument argument(nereid_argument_kind kind, auto nereid_argument::* field, auto value) {
  nereid_argument made{};
  made.kind = kind;
  made.*field = value;
  return made;
}

nereid_argument integer(std::int64_t value) {
  return argument(NEREID_INTEGER, &nereid_argument::integer, value);
}

Owned<nereid_config> c_config(int block, int warps) {
  const std::array<nereid_setting, 2> settings = {{{"BLOCK", block}, {"num_warps", warps}}};
  return owned(nereid_config_create, nereid_config_destroy, settings.data(), 2);
}

nereid_grid by_block(void* /*data*/, nereid_meta* meta) {
  return {cdiv(nereid_meta_number(meta, "n"), nereid_meta_number(meta, "BLOCK")), 1, 1};
}

/// A kernel whose first arguments are `out` and `n`, on a GPU where fewer threads are quicker.
class Kernels {
 public:
  Kernels() {
    pretend_gpu(*runtime->value, [](const jit::KernelSpec& spec) { return spec.threads; });
    definition.grid = by_block;
    definition.configs = configs_.data();
    definition.config_count = 2;
    definition.key = key_.data();
  }

  [[nodiscard]] Owned<nereid_jit_kernel> create() {
    definition.parameters = parameters.data();
    definition.parameter_count = std::ssize(parameters);
    return owned(nereid_jit_kernel_create, nereid_jit_kernel_destroy, &definition);
  }
  [[nodiscard]] nereid_kernel_call call() const {
    auto made = blank<nereid_kernel_call>();
    made.arguments = arguments.data();
    made.argument_count = std::ssize(arguments);
    return made;
  }
  [[nodiscard]] nereid_status launch(const Owned<nereid_jit_kernel>& kernel,
                                     const nereid_kernel_call& call) const {
    return nereid_jit_kernel_launch(kernel.get(), runtime.get(), &call, nullptr);
  }
  void tune(const Owned<nereid_jit_kernel>& kernel, const nereid_kernel_call& call) const {
    ok(nereid_jit_kernel_tune(kernel.get(), runtime.get(), &call, nullptr));
    nereid_choice choice{};
    ok(nereid_jit_kernel_choice_for(kernel.get(), runtime.get(), &call, nullptr, &choice));
    CHECK(std::string(choice.config) == "BLOCK=32 num_warps=1");
    CHECK(choice.source == NEREID_TUNING_RECORD);
  }

  Sandbox sandbox;
  Owned<nereid_runtime> runtime{
      new nereid_runtime{std::make_shared<Runtime>(RuntimeOptions{.interpret = true})},
      nereid_runtime_destroy};
  Buffer out{interpreter(), Dtype::f32, {4}};
  nereid_tensor view = c::view_of(out.view());
  Owned<nereid_config> wide = c_config(64, 2);
  Owned<nereid_config> narrow = c_config(32, 1);
  nereid_kernel_definition definition = blank<nereid_kernel_definition>();
  std::vector<nereid_parameter> parameters = {{"out", "*f32", 16}, {"n", "i32", 0}};
  std::vector<nereid_argument> arguments = {
      argument(NEREID_TENSOR, &nereid_argument::tensor, &view), integer(100)};

 private:
  std::array<const nereid_config*, 2> configs_ = {wide.get(), narrow.get()};
  std::array<const char*, 2> key_ = {"n", nullptr};
};

const Echo echo = {"%out: !tt.ptr<f32>, %n: i32",
                   "float* out, int n, float* scratch, void* profile",
                   "n, gridDim.x, blockDim.x, scratch ? *scratch : -1"};

TEST_SUITE_BEGIN("host");

TEST_CASE_FIXTURE(Kernels, "C: a JitKernel takes every kind of argument, and is tuned") {
  const std::array<const char*, 2> outputs = {"out", nullptr};
  const nereid_header header = {"pair.h", "struct Pair { int first; float second; };"};
  definition.name = "fill";
  definition.source = R"(#include "pair.h"
    extern "C" __global__ void fill(float* out, int n, double x, const float* absent, Pair pair) {
      if (blockIdx.x + threadIdx.x != 0) return;
      float* shared = &nereid::hw::shared_memory<float>();
      shared[BLOCK - 1] = x + pair.second;
      out[0] = n + !absent, out[1] = shared[BLOCK - 1], out[2] = pair.first, out[3] = EXTRA + sizeof(DTYPE);
    })";
  definition.headers = &header;
  definition.header_count = 1;
  definition.outputs = outputs.data();
  definition.shared_bytes = [](void*, nereid_meta* meta) -> std::size_t {
    return 4 * nereid_meta_number(meta, "BLOCK");
  };
  parameters.insert(parameters.end(),
                    {{"x", "f64", 0}, {"absent", "*", 0}, {"pair", "struct[8]", 0}});
  const std::pair<int, float> pair = {-3, 0.25F};
  arguments.insert(arguments.end(), {argument(NEREID_NUMBER, &nereid_argument::number, 1.5),
                                     argument(NEREID_POINTER, &nereid_argument::pointer, nullptr),
                                     argument(NEREID_STRUCT, &nereid_argument::pointer, &pair)});
  arguments.back().bytes = sizeof pair;
  const auto kernel = create();
  std::string name = "EXTRA";
  const std::array<nereid_constant, 2> constants = {
      {{name.c_str(), 40, 0}, {"DTYPE", 0, NEREID_F16}}};
  nereid_kernel_call with_constants = call();
  with_constants.constants = constants.data();
  with_constants.constant_count = 2;

  ok(nereid_jit_kernel_prepare(kernel.get(), runtime.get(), &with_constants, nullptr));
  CHECK(runtime->value->kernels().size() == 1);
  ok(launch(kernel, with_constants));
  CHECK(out.read() == std::vector<double>{101, 1.75, -3, 42});
  tune(kernel, with_constants);

  name[0] = 'A';  // A key must not see the caller's text change.
  check_status(launch(kernel, with_constants), NEREID_COMPILE_FAILED, "EXTRA");
}

TEST_CASE_FIXTURE(Kernels, "C: Triton's folders are tuned as the configs of one JitKernel") {
  const std::string two_warps = echo.write(sandbox, "A", {{"num_warps", 2}});
  const std::string one_warp = echo.write(sandbox, "B", {{"num_warps", 1}});
  const std::array folders = {two_warps.c_str(), one_warp.c_str()};
  definition.name = "echo";
  definition.triton_folders = folders.data();
  const auto kernel = create();
  ok(launch(kernel, call()));
  CHECK(out.read() == std::vector<double>{100, 2, 64, -1});
  tune(kernel, call());
  ok(launch(kernel, call()));
  CHECK(out.read() == std::vector<double>{100, 4, 32, -1});

  const auto other = c_config(16, 1);
  nereid_kernel_call with_config = call();
  with_config.config = other.get();
  check_invalid(launch(kernel, with_config), "no folder was compiled for BLOCK=16");

  definition.prune = [](void*, nereid_meta* meta) {
    return nereid_meta_number(meta, "BLOCK") == 64;
  };
  definition.grid = [](void*, nereid_meta* meta) {
    return nereid_grid{nereid_meta_number(meta, "BLOK"), 1, 1};
  };
  check_invalid(launch(create(), call()), "no integer parameter named 'BLOK'");
  const nereid_grid grid = {7, 1, 1};
  nereid_kernel_call with_grid = call();
  with_grid.grid = &grid;
  ok(launch(create(), with_grid));
  CHECK(out.read() == std::vector<double>{100, 7, 32, -1});
}

TEST_CASE_FIXTURE(Kernels, "C: a TritonKernel lists its parameters, and asks for scratch memory") {
  const std::string folder = echo.write(sandbox, "A", {{"global_scratch_size", 128}});
  const auto kernel = owned(nereid_triton_kernel_create, nereid_triton_kernel_destroy,
                            runtime.get(), folder.c_str(), nullptr);
  const nereid_parameter* listed = nullptr;
  std::int32_t count = 0;
  ok(nereid_triton_kernel_parameters(kernel.get(), &listed, &count));
  REQUIRE(count == 2);
  CHECK(fmt::format("{}: {}", listed[1].name, listed[1].type) == "n: i32");

  nereid_kernel_call made = call();
  const auto launched = [&] { return nereid_triton_kernel_launch(kernel.get(), &made, nullptr); };
  check_invalid(launched(), "must give a grid");
  const nereid_grid grid = {3, 1, 1};
  made.grid = &grid;
  check_invalid(launched(), "needs 384 bytes of scratch memory");
  std::array<float, 96> scratch{};
  made.scratch_data = scratch.data();
  made.allocate_scratch = [](void* data, std::size_t bytes) {
    *static_cast<float*>(data) = bytes;
    return data;
  };
  ok(launched());
  CHECK(out.read() == std::vector<double>{100, 3, 64, 384});

  arguments[1].kind = 0;
  check_invalid(launched(), "needs a kind");
  arguments[1].kind = NEREID_TENSOR;
  check_invalid(launched(), "an argument's tensor is NULL");
  made = call();
  made.argument_count = 0;
  made.config = wide.get();
  check_invalid(launched(), "fixes its constants and its config");
}

TEST_SUITE_END();

}  // namespace
}  // namespace nereid::test
