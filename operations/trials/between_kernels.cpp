#include "operations/trials/between_kernels.hpp"

#include <algorithm>

#include "autotune/runtime_state.hpp"
#include "autotune/tuner.hpp"
#include "nereid/buffer.hpp"
#include "nereid/jit_kernel.hpp"
#include "support/lasting.hpp"

namespace nereid {

double time_between_kernels(Runtime& runtime, Trial& trial, const Config* config) {
  constexpr int counts = 128;
  static const auto& ordinary = lasting<JitKernel>(KernelDefinition{
      .name = "nereid_tick",
      .source =
          R"(extern "C" __global__ void nereid_tick(float* counts) { ++counts[threadIdx.x]; })",
      .parameters = {{"counts", "*f32"}},
      .configs = {{.num_warps = counts / 32}},
  });
  const Buffer buffer(runtime, Dtype::f32, {counts});
  const Selection& selection = ordinary.select(runtime, Key());
  const auto tick = [&](std::size_t /*index*/, Stream stream) {
    selection.launch({1}, {buffer.view()}, stream);
  };
  const auto tick_and_call = [&](std::size_t index, Stream stream) {
    tick(index, stream);
    trial.launch(config, index % trial.copies(), stream);
  };
  jit::Device& device = *runtime.state().dispatcher(nullptr).device();
  const std::size_t count = trial.copies() * std::max<std::size_t>(4 / trial.copies(), 1);
  const double both = autotune::time_launches(device, count, tick_and_call);
  return both - autotune::time_launches(device, count, tick);
}

}  // namespace nereid
