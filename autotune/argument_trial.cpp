#include "autotune/argument_trial.hpp"

#include <utility>

namespace nereid::autotune {

ArgumentTrial::ArgumentTrial(const Key& key, jit::Device& device, Stream stream, Launch launch,
                             Extents zeroed, const Extents& restored)
    : key_(key),
      device_(device),
      stream_(stream),
      launch_(std::move(launch)),
      zeroed_(std::move(zeroed)) {
  zero(stream_);
  for (const std::span<std::byte> extent : restored) {
    saved_.push_back({extent, device_.allocate(extent.size(), jit::Placement::device)});
    device_.copy(saved_.back().values.get(), extent.data(), extent.size(), stream_);
  }
  // Timing runs on a stream of its own, which would not wait for the caller's.
  device_.synchronize(stream_);
}

Accuracy ArgumentTrial::check(const Config* config) {
  launch(config, 0, stream_);
  device_.synchronize(stream_);
  return {};
}

void ArgumentTrial::launch(const Config* config, std::size_t /*copy*/, Stream stream) {
  launch_(config, stream);
  for (const auto& [extent, values] : saved_) {
    device_.copy(extent.data(), values.get(), extent.size(), stream);
  }
  zero(stream);
}

void ArgumentTrial::zero(Stream stream) {
  for (const std::span<std::byte> extent : zeroed_) {
    device_.fill(extent.data(), 0, extent.size(), stream);
  }
}

}  // namespace nereid::autotune
