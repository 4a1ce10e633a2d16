#include "operations/page_pool/uploads.hpp"

#include <algorithm>
#include <atomic>

namespace nereid {

Uploads::Uploads(jit::Device& device, std::size_t most_bytes, Stream stream)
    : device_(device),
      stream_(stream),
      most_bytes_(most_bytes),
      capacity_((in_flight + 1) * most_bytes_),  // An upload never wraps, which wastes up to one.
      on_device_(device.allocate(most_bytes_, jit::Placement::device)),
      pinned_(device.allocate(capacity_, jit::Placement::host_mapped)),
      arrived_(std::static_pointer_cast<hw::u64>(
          device.allocate(sizeof(hw::u64), jit::Placement::host_mapped))) {
  *arrived_ = 0;
}

void Uploads::begin() {
  const std::atomic_ref arrived(*arrived_);
  const hw::u64 free_until = arrived.load();
  const bool is_idle = free_until == end_;
  if (end_ % capacity_ + most_bytes_ > capacity_) end_ = hw::round_up(end_, capacity_);
  const bool must_wait = !is_idle && end_ + most_bytes_ - free_until > capacity_;
  if (must_wait) device_.synchronize(stream_);
  // With no receipt to come, it starts again at the front, which is still in the host's cache.
  if (is_idle || must_wait) arrived = end_ = 0;
  start_ = end_;
  staged_ = static_cast<std::byte*>(pinned_.get()) + start_ % capacity_;
}

const void* Uploads::add_bytes(std::span<const std::byte> bytes) {
  const hw::u64 offset = end_ - start_;
  std::ranges::copy(bytes, staged_ + offset);
  end_ += bytes.size();
  return static_cast<const std::byte*>(on_device_.get()) + offset;
}

kernel::Receipt Uploads::send() {
  device_.copy(on_device_.get(), staged_, end_ - start_, stream_);
  if (end_ == start_) end_ += sizeof(hw::i32);  // So that its receipt differs from the last.
  return {arrived_.get(), end_};
}

}  // namespace nereid
