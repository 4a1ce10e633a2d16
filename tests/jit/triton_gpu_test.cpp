// Triton itself compiles and runs tests/fixtures/triton_kernels.py, once for all these tests.
#include <algorithm>
#include <cmath>
#include <random>

#include "jit/triton_cache.hpp"
#include "support/dtype.hpp"
#include "tests/harness/sandbox.hpp"
#include "tests/harness/support.hpp"

namespace nereid::test {
namespace {

constexpr int tokens = 64;
constexpr int heads = 4;
constexpr int head_dim = 128;
constexpr int count = tokens * heads * head_dim;

doctest::skip needs_triton() {
  // `env` reports a missing Python by its status. The modules are found, but not imported.
  static const bool found = on_gpu() && run_process({"env", "python3", "-c",
                                                     "from importlib.util import find_spec\n"
                                                     "assert find_spec('torch')\n"
                                                     "assert find_spec('triton')"})
                                                .status == 0;
  return {!found};
}

class PythonRun {
 public:
  PythonRun() {
    std::mt19937 random;
    std::ranges::generate(input,
                          [&] { return std::uniform_real_distribution(-1.0F, 1.0F)(random); });
    const std::vector<std::byte> bytes = encode(Dtype::f32, input);
    sandbox_.write("input.f32", {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
    const std::string script =
        sandbox_.write("kernels.py", test_files().at("tests/fixtures/triton_kernels.py"));
    result_ = run_process({"env", "TRITON_CACHE_DIR=" + sandbox_.cache_dir().string(), "python3",
                           script, sandbox_.path()});
  }

  [[nodiscard]] std::vector<double> output_of(const std::string& kernel) const {
    REQUIRE_MESSAGE(result_.status == 0, result_.errors);
    const std::string bytes = read_file(sandbox_.path() / (kernel + ".f32")).value_or("");
    REQUIRE(bytes.size() == count * sizeof(float));
    std::vector<double> values(count);
    decode(Dtype::f32, reinterpret_cast<const std::byte*>(bytes.data()), 1, values);
    return values;
  }

  [[nodiscard]] TritonKernel load(const std::string& kernel) const {
    REQUIRE_MESSAGE(result_.status == 0, result_.errors);
    const auto cubins = jit::triton_cubins(sandbox_.cache_dir());
    const auto found =
        std::ranges::find(cubins, kernel, [](const auto& path) { return path.stem().string(); });
    REQUIRE(found != cubins.end());
    return {runtime(), found->parent_path()};
  }

  std::vector<double> input = std::vector<double>(count);

 private:
  Sandbox sandbox_;
  ProcessResult result_;
};

const PythonRun& python() {
  static const PythonRun run;
  return run;
}

Buffer heads_of(const std::vector<double>& values) {
  Buffer buffer(runtime(), Dtype::f32, {tokens, heads, head_dim});
  buffer.write(values);
  return buffer;
}

double largest_gap(const std::vector<double>& first, const std::vector<double>& second) {
  double largest = 0;
  for (std::size_t index = 0; index < first.size(); ++index) {
    const double gap = std::abs(first[index] - second[index]);
    largest = std::isnan(gap) ? INFINITY : std::max(largest, gap);
  }
  return largest;
}

TEST_CASE("triton: a kernel gives the same bits from C++ as from Python" * needs_triton()) {
  const Buffer x = heads_of(python().input);
  const auto check_same = [&](const std::string& name, const Grid& grid, auto... numbers) {
    CAPTURE(name);
    const TritonKernel kernel = python().load(name);
    const Buffer out = heads_of(std::vector<double>(count));
    kernel.launch(grid, {x.view(), out.view(), numbers...});
    const std::vector<double> values = out.read();
    CHECK(values[0] != 0);
    CHECK((encode(Dtype::f32, values) == encode(Dtype::f32, python().output_of(name))));
  };
  check_same("softmax", {4, 8}, 1000, 1024, 3.7);  // Its column stride of 1 has been dropped.
  check_same("shift", {32}, 0.1);
  check_same("rotary", {tokens, heads}, 31, 13.0);

  check_error(ErrorCode::invalid_argument, {"row_stride to be a multiple of 16"},
              [&] { python().load("softmax").launch({1}, {x.view(), x.view(), 1000, 1000, 1.0}); });
}

TEST_CASE("triton: rope agrees with one warp for each head, within that kernel's error" *
          needs_triton()) {
  constexpr int position_step = 31;  // The last token is at 1,953.
  constexpr double base = 8192;
  constexpr int pairs = head_dim / 2;
  const std::vector<double>& input = python().input;
  std::vector<double> positions(tokens);
  std::vector<double> exact(count);
  for (int head = 0; head < tokens * heads; ++head) {
    const int token = head / heads;
    positions[token] = token * position_step;
    for (int pair = 0; pair < pairs; ++pair) {
      const double angle = positions[token] * std::pow(base, -1.0 * pair / pairs);
      const int at = head * head_dim + pair;
      exact[at] = input[at] * std::cos(angle) - input[at + pairs] * std::sin(angle);
      exact[at + pairs] = input[at + pairs] * std::cos(angle) + input[at] * std::sin(angle);
    }
  }
  const Buffer q = heads_of(input);
  Buffer indices(runtime(), Dtype::i32, {tokens});
  indices.write(positions);
  rope(runtime(), {.q = q.view(), .positions = indices.view(), .base = base});

  const std::vector<double> triton = python().output_of("rotary");
  const double its_error = largest_gap(triton, exact);
  // A float32 angle is a few units off in its last place, and at 2,048 a unit is 1.2e-4.
  CHECK(its_error < 1e-3);
  const double our_error = largest_gap(q.read(), exact);
  CHECK(our_error < its_error / 10);
  CHECK(largest_gap(q.read(), triton) <= 1.1 * its_error);
}

}  // namespace
}  // namespace nereid::test
