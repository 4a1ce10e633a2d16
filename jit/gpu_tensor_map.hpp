#pragma once

#include <array>
#include <atomic>

#include "jit/device.hpp"
#include "jit/driver.hpp"

namespace nereid::jit {

/// Encodes one context's TMA maps, and keeps them. An engine passes the same pools in every step,
/// and mostly the same buffers in every layer. A map holds only an address and a layout, so it
/// stays right even if the memory was freed meanwhile.
class TensorMaps {
 public:
  explicit TensorMaps(CUcontext context) : context_(context) {}

  /// As `Device::describe_for_tma`. Threads may share it, and never wait for each other.
  [[nodiscard]] TensorDescriptor describe(const Tensor& tensor, const Box& box);

 private:
  struct Known {
    TensorDescriptor map{};
    Tensor tensor;
    Box box{};
    std::atomic_flag in_use;
  };
  static constexpr int index_bits = 9;  // A large model's pools take two maps for each layer.

  CUcontext context_;
  std::array<Known, 1 << index_bits> known_;  // By a hash of the address.
};

}  // namespace nereid::jit
