#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "jit/launch_counters.hpp"

namespace nereid::jit {

/// The working memory of a launch that has no plan to own it. Launches that may overlap share none.
///
/// The first few streams keep theirs, which saves an allocation in each call. Other launches, and
/// captured ones, take it from the caller.
class LaunchMemory {
 public:
  /// Gives memory, aligned to 16 bytes, that lasts for the work on the launch's stream.
  using Allocate = std::function<void*(std::size_t bytes)>;

  struct Lease {
    std::uint32_t* counters;  ///< The kernel finds them at 0, and leaves them so.
    std::byte* scratch;       ///< It may hold anything, and keeps nothing for the next launch.
  };

  static constexpr std::size_t spare_counters = 16;
  static constexpr std::size_t most_kept_bytes = std::size_t{128} << 20;

  /// A launch gets a counter for each block, and the spare ones.
  LaunchMemory(Device& device, std::size_t blocks);

  [[nodiscard]] Lease for_launch(std::size_t scratch_bytes, const Allocate& allocate,
                                 Stream stream);

 private:
  struct Kept {
    std::uint64_t stream;
    std::size_t bytes;
    std::shared_ptr<void> memory;
  };

  /// Null if there is none to spare.
  [[nodiscard]] void* kept_for(std::uint64_t id, Stream stream, std::size_t bytes);

  Device& device_;
  std::size_t counter_bytes_;
  LaunchCounters captured_;
  std::mutex mutex_;
  std::vector<Kept> kept_;
  std::size_t unspent_ = most_kept_bytes;
};

}  // namespace nereid::jit
