#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <shared_mutex>

#include "autotune/dispatcher.hpp"
#include "jit/gpu.hpp"
#include "nereid/runtime.hpp"

namespace nereid {

class Runtime::State {
 public:
  static constexpr std::uint64_t interpreter_context = 0;

  State(Runtime& owner, RuntimeOptions options);

  /// The dispatcher of the context in which work on this stream runs.
  [[nodiscard]] autotune::Dispatcher& dispatcher(Stream stream) {
    const std::uint64_t context =
        options_.interpret ? interpreter_context : jit::context_id(stream);
    auto* recent = recent_.load(std::memory_order_acquire);
    return recent != nullptr && recent->first == context ? recent->second
                                                         : find_or_open(context, stream);
  }
  /// Gives a context its device, unless it has one.
  autotune::Dispatcher& adopt(std::uint64_t context, const std::shared_ptr<jit::Device>& device);
  [[nodiscard]] jit::DiskCache& disk() { return disk_; }
  [[nodiscard]] Log& log() { return log_; }

 private:
  friend Runtime;

  [[nodiscard]] autotune::Dispatcher& find_or_open(std::uint64_t context, Stream stream);

  // The last dispatcher found, which most calls want again, and get with no lock.
  std::atomic<std::pair<const std::uint64_t, autotune::Dispatcher>*> recent_ = nullptr;
  Runtime& owner_;
  RuntimeOptions options_;
  Log log_;
  jit::DiskCache disk_;
  std::mutex adopting_;
  std::shared_mutex mutex_;
  std::map<std::uint64_t, autotune::Dispatcher>
      dispatchers_;  // By context. Written under both locks.
};

}  // namespace nereid
