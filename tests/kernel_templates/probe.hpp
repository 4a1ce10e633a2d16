// Launches the kernels of tests/kernels/. Those of one file share a source, and so one compile.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "autotune/runtime_state.hpp"
#include "tests/harness/support.hpp"
#include "tests/kernels/probe.h"

namespace nereid::test {

/// Where PTX's 128-byte swizzle puts a byte of a line: chunk c of line l moves to c xor (l mod 8).
constexpr int swizzled_offset(int line, int byte) {
  return 128 * line + 16 * ((byte / 16) ^ (line % 8)) + byte % 16;
}

struct ProbeLaunch {
  std::string file;
  std::string kernel;
  int threads = 32;
  unsigned blocks = 1;
  /// More than one are queued back to back, and each may start before the last has ended.
  int launches = 1;
  int cluster_blocks = 1;  ///< `blocks` then counts clusters.
  /// Fills the tensor map, given where the data lies on the device.
  std::function<void(const jit::Device&, hw::TensorMap&, const void*)> describe{};
};

/// Copies `data` to the device, runs the kernel on it, and copies it back.
template <class Data>
void run_probe(const ProbeLaunch& launch, Data& data, Runtime& owner = runtime()) {
  autotune::Dispatcher& dispatcher = owner.state().dispatcher(nullptr);
  jit::Device& device = *dispatcher.device();
  const jit::LoadedKernel& loaded =
      dispatcher.kernels().get({.name = launch.kernel,
                                .path = "tests/kernels/" + launch.file,
                                .threads = launch.threads,
                                .shared_bytes = probe_shared_bytes,
                                .starts_early = launch.launches > 1,
                                .files = test_files()});
  const std::shared_ptr<void> memory = device.allocate(sizeof data, jit::Placement::device);
  Probe<Data> params{{}, static_cast<Data*>(memory.get())};
  if (launch.describe) launch.describe(device, params.map, params.data);
  device.copy(params.data, &data, sizeof data, nullptr);
  device.synchronize(nullptr);
  for (int i = 0; i < launch.launches; ++i)
    loaded.kernel->launch(launch.blocks, &params, nullptr, launch.cluster_blocks);
  device.copy(&data, params.data, sizeof data, nullptr);
  device.synchronize(nullptr);
}

}  // namespace nereid::test
