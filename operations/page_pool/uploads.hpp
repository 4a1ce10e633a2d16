#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "jit/device.hpp"
#include "kernel_templates/page_pool/params.h"

namespace nereid {

/// Carries the inputs of the pool's kernels to the device, through pinned memory, so that the host
/// need not wait. In stream order, each upload replaces the last.
class Uploads {
 public:
  /// No upload may exceed `most_bytes`.
  Uploads(jit::Device& device, std::size_t most_bytes, Stream stream);

  /// It waits for the stream only if that is at least `in_flight` uploads behind.
  void begin();
  /// Gives the address that the items will have on the device, right after the last ones.
  template <class T>
  const T* add(std::span<const T> items) {
    static_assert(alignof(T) == alignof(hw::i32));
    return static_cast<const T*>(add_bytes(std::as_bytes(items)));
  }
  /// A kernel that is queued after this must give the receipt.
  [[nodiscard]] kernel::Receipt send();

 private:
  static constexpr int in_flight = 4;

  const void* add_bytes(std::span<const std::byte> bytes);

  jit::Device& device_;
  Stream stream_;
  hw::u64 most_bytes_;
  hw::u64 capacity_;
  std::shared_ptr<void> on_device_;
  std::shared_ptr<void> pinned_;
  std::shared_ptr<hw::u64> arrived_;
  std::byte* staged_ = nullptr;  // The upload that is being put together.
  // Positions in the circular buffer `pinned_`. As `*arrived_`, they count whole passes too.
  hw::u64 start_ = 0;
  hw::u64 end_ = 0;
};

}  // namespace nereid
