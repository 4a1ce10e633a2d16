#include "jit/launch_memory.hpp"

#include <algorithm>
#include <thread>

#include "autotune/runtime_state.hpp"
#include "tests/harness/pretend_gpu.hpp"
#include "tests/harness/support.hpp"

namespace nereid::test {
namespace {

using jit::LaunchMemory;

/// In the interpreter, each thread is a stream.
struct Lender {
  static constexpr std::size_t blocks = 3;

  Lender() : runtime(interpreter().options()) {
    pretend_gpu(runtime, [](auto&) { return 1; });
  }

  [[nodiscard]] jit::Device& device() { return *runtime.state().dispatcher(nullptr).device(); }

  LaunchMemory::Lease lend(LaunchMemory& memory, std::size_t bytes) {
    const auto lease = memory.for_launch(
        bytes, [&](std::size_t wanted) { return borrowed.emplace_back(wanted, 0xff).data(); },
        nullptr);
    constexpr std::size_t count = blocks + LaunchMemory::spare_counters;
    CHECK(std::count(lease.counters, lease.counters + count, 0) == count);
    std::fill_n(lease.scratch, bytes, std::byte{1});
    return lease;
  }

  Runtime runtime;
  std::vector<std::vector<std::uint8_t>> borrowed;
};

TEST_SUITE("host") {
  TEST_CASE_FIXTURE(Lender, "each stream keeps launch memory of its own, within a bound") {
    LaunchMemory memory(device(), blocks);
    const std::byte* first = lend(memory, 1000).scratch;
    CHECK(lend(memory, 500).scratch == first);
    CHECK(lend(memory, 2000).scratch != first);
    std::jthread([&] { CHECK(lend(memory, 1000).scratch != first); }).join();
    CHECK(borrowed.empty());
    lend(memory, LaunchMemory::most_kept_bytes);
    CHECK(borrowed.size() == 1);
  }

  TEST_CASE_FIXTURE(Lender,
                    "a captured launch shares no memory, and is cleared only if it is first") {
    LaunchMemory memory(device(), blocks);
    const auto captured = [&] {
      LaunchMemory::Lease lease{};
      std::ignore = device().capture([&](Stream) { lease = lend(memory, 1000); });
      return lease.counters;
    };
    const void* first = captured();
    CHECK(first == borrowed[0].data());
    const std::uint32_t* eager = lend(memory, 1000).counters;
    const std::uint32_t* second = captured();
    CHECK(second != eager);
    CHECK(captured() >= second + blocks + LaunchMemory::spare_counters);
    CHECK(borrowed.size() == 3);
    CHECK(borrowed[1][0] == 0xff);
  }
}

}  // namespace
}  // namespace nereid::test
