#include "jit/launch_counters.hpp"

#include <utility>

namespace nereid::jit {

void LaunchCounters::prepare(Stream stream) {
  const std::scoped_lock lock(mutex_);
  if (!device_.is_capturing(stream)) allocate(stream);
}

std::uint32_t* LaunchCounters::for_launch(Stream stream) {
  const std::optional<std::uint64_t> id = device_.stream_id(stream);
  const auto* recent = recent_.load(std::memory_order_acquire);
  return recent != nullptr && recent->first == id ? recent->second : find_or_take(id, stream);
}

std::uint32_t* LaunchCounters::find_or_take(std::optional<std::uint64_t> id, Stream stream) {
  const std::scoped_lock lock(mutex_);
  if (!id) return take();
  auto found = by_stream_.find(*id);
  if (found == by_stream_.end()) {
    allocate(stream);
    std::uint32_t* word = take();
    if (word == nullptr) return nullptr;
    found = by_stream_.emplace(*id, word).first;
  }
  recent_.store(&*found, std::memory_order_release);
  return found->second;
}

void LaunchCounters::allocate(Stream stream) {
  if (words_) return;
  const std::size_t bytes = capacity_ * sizeof(std::uint32_t);
  auto words = device_.allocate(bytes, Placement::device);
  device_.fill(words.get(), 0, bytes, stream);
  device_.synchronize(stream);  // Other streams will use them too.
  words_ = std::move(words);
}

std::uint32_t* LaunchCounters::take() {
  if (!words_ || taken_ == capacity_) return nullptr;
  return static_cast<std::uint32_t*>(words_.get()) + std::exchange(taken_, taken_ + words_each_);
}

}  // namespace nereid::jit
