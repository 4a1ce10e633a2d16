// y += a * x, as a kernel of your own. NEREID_AUTOTUNE=1 tunes it; with no GPU, set
// NEREID_INTERPRET=1.
#include <iostream>

#include <nereid/nereid.hpp>

int main() try {
  const nereid::JitKernel axpy({
      .name = "axpy",
      .source = R"(
        extern "C" __global__ void axpy(float a, const float* x, float* y, int n) {
          const int end = min(n, int(blockIdx.x + 1) * BLOCK);
          for (int i = blockIdx.x * BLOCK + threadIdx.x; i < end; i += blockDim.x) y[i] += a * x[i];
        })",
      .parameters = {{"a", "f32"}, {"x", "*f32"}, {"y", "*f32"}, {"n", "i32"}},
      .grid = [](const auto& meta) { return nereid::Grid{nereid::cdiv(meta["n"], meta["BLOCK"])}; },
      .configs = {{.constants = {{"BLOCK", 256}}, .num_warps = 4},
                  {.constants = {{"BLOCK", 2048}}, .num_warps = 8}},
      .key = {"n"},
      .restore_value = {"y"},
  });

  constexpr int n = 5000;
  nereid::Runtime runtime;
  nereid::Buffer x(runtime, nereid::Dtype::f32, {n});
  const nereid::Buffer y(runtime, nereid::Dtype::f32, {n});
  x.write(std::vector<double>(n, 2));

  const nereid::KernelCall call{.arguments = {1.5, x.view(), y.view(), n}};
  axpy.launch(runtime, call);
  std::cout << "y ends in " << y.read().back() << ", with "
            << to_string(axpy.choice_for(runtime, call).config) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
