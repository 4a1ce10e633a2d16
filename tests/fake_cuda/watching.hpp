// Lets a test see each launch, so that it can hold Nereid's against Triton's own.
#pragma once

#include <cuda.h>

#include <cstdint>

/// It gives the milliseconds that timings will report until the next launch. A function's handle is
/// a hash of its cubin.
using LaunchWatcher = float (*)(const CUlaunchConfig* config, CUfunction function,
                                void** parameters);

/// From then on, a tensor map holds the arguments that it was encoded from, after 16 bytes of ones.
extern "C" void fake_watch_launches(LaunchWatcher watcher);

namespace nereid::test {

[[nodiscard]] bool is_watched();
void show_launch(const CUlaunchConfig* config, CUfunction function, void** parameters);

[[nodiscard]] bool is_elf(const void* cubin);
/// Those of the fake NVRTC all have the same.
[[nodiscard]] std::uintptr_t hash_of(const void* cubin);

}  // namespace nereid::test
