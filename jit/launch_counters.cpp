#include "jit/launch_counters.hpp"

namespace nereid::jit {

void LaunchCounters::prepare(Stream stream) {
  const std::scoped_lock lock(mutex_);
  if (!device_.is_capturing(stream)) allocate(stream);
}

std::uint32_t* LaunchCounters::for_launch(Stream stream) {
  const bool capturing = device_.is_capturing(stream);
  const std::scoped_lock lock(mutex_);
  if (capturing) return take();
  const std::uint64_t id = device_.stream_id(stream);
  if (const auto found = by_stream_.find(id); found != by_stream_.end()) return found->second;
  allocate(stream);
  std::uint32_t* word = take();
  if (word != nullptr) by_stream_.emplace(id, word);
  return word;
}

void LaunchCounters::allocate(Stream stream) {
  if (words_) return;
  constexpr std::size_t bytes = capacity * sizeof(std::uint32_t);
  auto words = device_.allocate(bytes, Placement::device);
  device_.fill(words.get(), 0, bytes, stream);
  device_.synchronize(stream);  // Other streams will use them too.
  words_ = std::move(words);
}

std::uint32_t* LaunchCounters::take() {
  if (!words_ || taken_ == capacity) return nullptr;
  return static_cast<std::uint32_t*>(words_.get()) + taken_++;
}

}  // namespace nereid::jit
