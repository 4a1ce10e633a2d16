// What `PagePool::extend` costs, for 256 sequences of 32,768 tokens that each decode one more.
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <functional>
#include <random>
#include <vector>

#include "nereid/nereid.hpp"
#include "support/fail.hpp"
#include "support/median.hpp"

namespace nereid {
namespace {

constexpr int sequences = 256;
constexpr int length = 32768;
constexpr int steps = 208;  // Of each kind.

using Batch = std::vector<Extension>;

double microseconds_since(std::chrono::steady_clock::time_point start) {
  const std::chrono::duration<double, std::micro> took = std::chrono::steady_clock::now() - start;
  return took.count();
}

void time_steps(Runtime& runtime, int page_size) {
  constexpr int max_length = length + 1024;
  // The heads cost `extend` nothing, so they are as small as can be.
  PagePool pool(runtime, {Dtype::bf16, 1, 1, 8, page_size},
                {.pages = sequences * max_length / page_size,
                 .max_length = max_length,
                 .max_batch = sequences,
                 .max_tokens = 4096});
  Batch batch;
  for (int row = 0; row < sequences; ++row) {
    const SequenceId sequence = pool.allocate();
    // They do not all start a page in the same step.
    for (int left = length + row % page_size; left > 0; left -= 4096)
      pool.extend(std::array{Extension{sequence, std::min(left, 4096)}});
    batch.push_back({sequence, 1});
  }

  const auto time = [&](std::string_view name, const std::function<void()>& change) {
    std::vector<double> host;
    std::vector<double> done;
    for (int step = 0; step < steps; ++step) {
      change();
      runtime.synchronize();
      const auto start = std::chrono::steady_clock::now();
      pool.extend(batch);
      host.push_back(microseconds_since(start));
      runtime.synchronize();
      done.push_back(microseconds_since(start));
    }
    fmt::print("{:>9}  {:24}{:10.1f}{:10.1f}\n", page_size, name, median(host), median(done));
  };
  std::mt19937 random(1);
  time("the same", [] {});
  time("shuffled", [&] { std::ranges::shuffle(batch, random); });
  time("one leaves, one joins", [&] {
    const SequenceId leaving = batch.front().sequence;
    batch.erase(batch.begin());
    batch.push_back({pool.fork(leaving), 1});
    pool.free(leaving);
  });
}

void run() {
  Runtime runtime;
  const DeviceInfo device = runtime.device();
  require(!device.interpreted, "only launches on a GPU are timed; unset NEREID_INTERPRET");
  fmt::print("{}: the median microseconds until extend returns, and until the GPU is done\n",
             device.name);
  fmt::print("page size  {:24}{:>10}{:>10}\n", "batch", "returns", "done");
  for (const int page_size : {16, 1}) time_steps(runtime, page_size);
}

}  // namespace
}  // namespace nereid

int main() try { nereid::run(); } catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  std::fputc('\n', stderr);
  return 1;
}
