#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "jit/device.hpp"

namespace nereid::jit {

/// Words of device memory for the dynamic scheduling of a launch's blocks. A kernel finds its word
/// at 0, and leaves it so.
///
/// Launches that may overlap never share a word: each stream has one, and each captured launch has
/// one for good, since its graph may be replayed on any stream.
class LaunchCounters {
 public:
  /// Each stream or captured launch may also have several words, side by side.
  explicit LaunchCounters(Device& device, std::size_t words_each = 1, std::size_t takers = 1 << 18)
      : device_(device), words_each_(words_each), capacity_(words_each * takers) {}

  /// Allocates the words, unless the stream is being captured.
  void prepare(Stream stream);

  /// Null if all are taken, or if a capture came before the allocation. The kernel must then divide
  /// its work without one.
  [[nodiscard]] std::uint32_t* for_launch(Stream stream);

 private:
  [[nodiscard, gnu::noinline]] std::uint32_t* find_or_take(std::optional<std::uint64_t> id,
                                                           Stream stream);
  void allocate(Stream stream);
  [[nodiscard]] std::uint32_t* take();

  Device& device_;
  std::size_t words_each_;
  std::size_t capacity_;
  std::mutex mutex_;
  std::shared_ptr<void> words_;
  std::size_t taken_ = 0;
  std::unordered_map<std::uint64_t, std::uint32_t*> by_stream_;
  // The last entry found, which most launches want again, and get with no lock.
  std::atomic<const decltype(by_stream_)::value_type*> recent_ = nullptr;
};

}  // namespace nereid::jit
