// Times every feature through C++ and C, small and large, on the GPU and on the host.
#include <chrono>
#include <cstdio>
#include <thread>
#include <utility>

#include "autotune/runtime_state.hpp"
#include "autotune/tuner.hpp"
#include "support/median.hpp"
#include "support/parallel.hpp"
#include "tools/bench/features/features.hpp"

namespace nereid::features {
namespace {

using namespace std::chrono_literals;

struct Operation {
  const char* name;
  std::vector<Call> (Features::*calls)(Size);
  Size small;
  Size large;
};

constexpr std::array operations = {
    Operation{"prefill", &Features::prefill, {1, 200}, {4, 4096}},
    Operation{"paged prefill", &Features::paged_prefill, {1, 200}, {4, 4096}},
    Operation{"paged decode", &Features::paged_decode, {2, 1024}, {64, 4096}},
    Operation{"rotary", &Features::rotary, {4, 1}, {4, 4096}},
    Operation{"append", &Features::append, {4, 1}, {4, 4096}},
    Operation{"merge", &Features::merge, {4, 1}, {4, 4096}}};

struct Row {
  const Operation* operation;
  Call small;
  Call large;
};

struct Method {
  int graph_launches;
  int burst_launches;              ///< Too few to fill the driver's queue, and wait for the GPU.
  std::chrono::milliseconds rest;  ///< The card recovers from its power limit.
};

constexpr Method for_small{64, 50, 0ms};
constexpr Method for_large{4, 8, 80ms};

/// The GPU's microseconds through C++ and C, then the host's.
std::string times_of(jit::Device& device, const Call& call, const Method& method) {
  const auto on_gpu = [&](const Launch& launch) {
    std::this_thread::sleep_for(method.rest);
    return autotune::time_launches(device, method.graph_launches,
                                   [&](auto, Stream stream) { launch(stream); });
  };
  const auto on_host = [&](const Launch& launch) {
    device.synchronize(nullptr);
    launch(nullptr);  // The first after a wait is slow.
    const auto start = std::chrono::steady_clock::now();
    for (int index = 0; index < method.burst_launches; ++index) launch(nullptr);
    return (std::chrono::steady_clock::now() - start) / 1.0us / method.burst_launches;
  };
  const std::array gpu = {on_gpu(call.cpp), on_gpu(call.c)};
  // They alternate, so that a change in the host's speed touches both alike.
  std::vector<double> cpp;
  std::vector<double> c;
  for (int round = 0; round < 9; ++round) {
    cpp.push_back(on_host(call.cpp));
    c.push_back(on_host(call.c));
  }
  device.synchronize(nullptr);
  return fmt::format("{:8.1f}{:8.1f}{:8.1f}{:8.1f}", gpu[0], gpu[1], median(cpp), median(c));
}

void run() {
  const auto runtime = std::make_shared<Runtime>();
  jit::Device& device = *runtime->state().dispatcher(nullptr).device();
  device.require_timer();

  Features features(runtime);
  std::vector<Row> rows;
  for (const Operation& operation : operations) {
    const std::vector<Call> small = (features.*operation.calls)(operation.small);
    const std::vector<Call> large = (features.*operation.calls)(operation.large);
    for (std::size_t index = 0; index < small.size(); ++index)
      rows.push_back({&operation, small[index], large[index]});
  }
  parallel_for(rows.size(), [&](std::size_t index) {  // First calls compile.
    rows[index].small.cpp(nullptr);
    rows[index].large.cpp(nullptr);
  });
  device.synchronize(nullptr);

  fmt::print("{}, microseconds\n{:26}{:>16}{:>16}{:>16}{:>16}\n", device.info().name, "",
             "small, GPU", "small, host", "large, GPU", "large, host");
  fmt::print("{0:26}{1}{1}{1}{1}\n", "", "     C++       C");
  const Operation* shown = nullptr;
  for (const auto& [operation, small, large] : rows) {
    if (std::exchange(shown, operation) != operation) {
      fmt::print("{}, {} x {} and {} x {}\n", operation->name, operation->small.batch,
                 operation->small.length, operation->large.batch, operation->large.length);
    }
    fmt::print("  {:24}{}", small.feature, times_of(device, small, for_small));
    fmt::print("{}\n", times_of(device, large, for_large));
    std::fflush(stdout);
  }
}

}  // namespace
}  // namespace nereid::features

int main() try { nereid::features::run(); } catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
