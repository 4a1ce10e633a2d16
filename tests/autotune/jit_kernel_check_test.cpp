// Tuning a user's kernel must never change what it computes.
#include <limits>

#include "autotune/agreement.hpp"
#include "support/dtype.hpp"
#include "tests/harness/pretend_gpu.hpp"
#include "tests/harness/sandbox.hpp"
#include "tests/harness/support.hpp"

namespace nereid::test {
namespace {

using Values = std::vector<double>;

Config way_of(int number) { return {.constants = {{"WAY", number}}, .num_warps = 1}; }

/// Doubles x. Way 1 is within rounding of way 0, and the others are wrong.
KernelDefinition twice_definition() {
  return {.name = "twice",
          .source = R"(
            extern "C" __global__ void twice(const float* x, float* out, int n, int stride) {
              const int i = threadIdx.x;
              if (i >= (WAY == 2 ? n - 1 : n)) return;
              out[i * stride] = x[i * stride] * (WAY == 1 ? 2.00001f : WAY == 3 ? 2.01f : 2);
            })",
          .parameters = {{"x", "*f32"}, {"out", "*f32"}, {"n", "i32"}, {"stride", "i32"}},
          .grid = [](const Meta&) { return Grid{}; },
          .configs = {way_of(0), way_of(1), way_of(2), way_of(3)},
          .outputs = {"out"}};
}

/// The later a way, the faster.
struct Checked : Sandbox {
  Checked() {
    RuntimeOptions chosen = options();
    chosen.interpret = true;
    gpu = std::make_unique<Runtime>(chosen);
    pretend_gpu(*gpu, [](const jit::KernelSpec& spec) {
      return 10 - std::get<std::int64_t>(spec.constants.at("WAY"));
    });
  }

  [[nodiscard]] Buffer buffer(const Values& values) const {
    Buffer made(*gpu, Dtype::f32, {std::ssize(values)});
    made.write(values);
    return made;
  }

  [[nodiscard]] Config best(const Tensor& x, const Tensor& out) const {
    return JitKernel(definition).tune(*gpu, {{x, out, 3, out.stride(0)}}).config;
  }

  KernelDefinition definition = twice_definition();
  std::unique_ptr<Runtime> gpu;
};

TEST_CASE("own kernel: on a GPU, a wrong config does not win" * needs_gpu()) {
  Sandbox sandbox;
  Runtime gpu(sandbox.options());
  Buffer x(gpu, Dtype::f32, {3});
  x.write(Values{1, 2, 3});
  const Buffer out(gpu, Dtype::f32, {4});
  const Choice best = JitKernel(twice_definition()).tune(gpu, {{x.view(), out.view(), 3, 1}});
  CHECK(best.config["WAY"] < 2);
  CHECK(sandbox.warnings.size() == 2);
  CHECK(out.read()[3] == 0);
}

TEST_SUITE_BEGIN("host");

TEST_CASE_FIXTURE(Checked, "own kernel: a config that disagrees with the default is dropped") {
  // The output is right already, so only poison shows the element that way 2 leaves out.
  const Buffer out = buffer({2, 4, 6, 77});
  CHECK(best(buffer({1, 2, 3}).view(), out.view()) == way_of(1));
  CHECK(out.read() == Values{2, 4, 6, 77});
  REQUIRE(warnings.size() == 2);
  check_words(warnings[0], {"WAY=2 num_warps=1 disagrees with WAY=0", "out: element 2", "not 6"});
  check_words(warnings[1], {"WAY=3", "element 0 is 2.00", "not 2", "tolerance"});
}

TEST_CASE_FIXTURE(Checked, "own kernel: a definition may set the tolerance") {
  const Buffer x = buffer({1, 2, 3});
  const Buffer out = buffer({0, 0, 0});
  definition.tolerance = 0;
  CHECK(best(x.view(), out.view()) == way_of(0));
  definition.tolerance = 0.01;
  CHECK(best(x.view(), out.view()) == way_of(3));
}

TEST_CASE_FIXTURE(Checked, "own kernel: poison never reaches an input") {
  const Buffer both = buffer({1, -1, 2, -2, 3, -3});
  CHECK(best(both.view(), both.view()) == way_of(1));
  auto* first = static_cast<float*>(both.view().data());
  CHECK(best({first, Dtype::f32, {3}, {2}}, {first + 1, Dtype::f32, {3}, {2}}) == way_of(1));
  CHECK(both.read() == Values{1, -1, 2, -2, 3, -3});
}

TEST_CASE_FIXTURE(Checked, "own kernel: with no outputs, the tensors that are reset are compared") {
  const Buffer x = buffer({1, 2, 3});
  const Buffer out = buffer({0, 0, 0});
  definition.outputs = {};
  definition.reset_to_zero = {"out"};
  CHECK(best(x.view(), out.view()) == way_of(1));
}

TEST_CASE("own kernel: outputs agree within rounding, and in no other case") {
  const auto agree = [](Dtype dtype, const Values& wanted, const Values& got) {
    return autotune::disagreement(dtype, encode(dtype, wanted), encode(dtype, got), {}).empty();
  };
  constexpr double infinity = std::numeric_limits<double>::infinity();
  constexpr double nan = std::numeric_limits<double>::quiet_NaN();
  CHECK(agree(Dtype::f32, {1, 0, 1, nan, -infinity}, {1, 1e-6, 1, -nan, -infinity}));
  CHECK(agree(Dtype::bf16, {256}, {258}));
  CHECK_FALSE(agree(Dtype::f16, {256}, {259}));
  CHECK_FALSE(agree(Dtype::f32, {1e-9}, {2e-9}));
  CHECK_FALSE(agree(Dtype::f32, {-1e30, 1, 1}, {-1e30, 1, 2}));
  CHECK_FALSE(agree(Dtype::f32, {infinity}, {1}));
  CHECK_FALSE(agree(Dtype::f32, {1}, {nan}));
  CHECK_FALSE(agree(Dtype::i32, {1e9}, {1e9 + 1}));
  Values late(10000, 1);
  late.back() = 2;
  CHECK_FALSE(agree(Dtype::f16, Values(10000, 1), late));
}

TEST_SUITE_END();

}  // namespace
}  // namespace nereid::test
