#include "jit/launch_memory.hpp"

#include "nereid/error.hpp"

namespace nereid::jit {
namespace {

constexpr std::size_t most_captured_launches = 8192;

}  // namespace

LaunchMemory::LaunchMemory(Device& device, std::size_t blocks)
    : device_(device),
      counter_bytes_(hw::round_up<std::size_t>(sizeof(hw::u32) * (blocks + spare_counters), 128)),
      captured_(device, counter_bytes_ / sizeof(hw::u32), most_captured_launches) {}

LaunchMemory::Lease LaunchMemory::for_launch(std::size_t scratch_bytes, const Allocate& allocate,
                                             Stream stream) {
  const std::size_t bytes = counter_bytes_ + scratch_bytes;
  const std::optional<std::uint64_t> id = device_.stream_id(stream);
  void* const kept = id ? kept_for(*id, stream, bytes) : nullptr;
  void* const memory = kept != nullptr ? kept : allocate(bytes);
  // Clearing would put a node into the graph, and keep the kernel from starting early.
  void* counters = id ? kept : captured_.for_launch(stream);
  if (counters == nullptr) device_.fill(counters = memory, 0, counter_bytes_, stream);
  return {static_cast<std::uint32_t*>(counters), static_cast<std::byte*>(memory) + counter_bytes_};
}

void* LaunchMemory::kept_for(std::uint64_t id, Stream stream, std::size_t bytes) {
  const std::scoped_lock lock(mutex_);
  for (const Kept& kept : kept_) {
    if (kept.stream == id && kept.bytes >= bytes) return kept.memory.get();
  }
  if (bytes > unspent_) return nullptr;
  std::shared_ptr<void> memory;
  try {
    captured_.prepare(stream);
    memory = device_.allocate(bytes, Placement::device);
  } catch (const Error&) {
    unspent_ = 0;  // The caller's allocator may be holding all that is free.
    return nullptr;
  }
  device_.fill(memory.get(), 0, counter_bytes_, stream);
  unspent_ -= bytes;
  return kept_.emplace_back(Kept{id, bytes, std::move(memory)}).memory.get();
}

}  // namespace nereid::jit
