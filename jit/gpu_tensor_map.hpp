#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "jit/device.hpp"
#include "jit/driver.hpp"

namespace nereid::jit {

/// Encodes one context's TMA maps, and keeps them. An engine passes the same pools in every step,
/// and mostly the same buffers in every layer. A map holds only an address and a layout, so it
/// stays right even if the memory was freed meanwhile.
class TensorMaps {
 public:
  TensorMaps(CUcontext context, const Chip& chip) : context_(context), chip_(chip) {}

  /// As `Device::describe_for_tma`. Threads may share it, and never wait for each other.
  [[nodiscard]] TensorDescriptor describe(const Tensor& tensor, const Box& box) {
    TensorDescriptor map;
    if (!find(map, tensor, box)) encode_and_keep(map, tensor, box);
    return map;
  }
  /// It keeps nothing.
  [[nodiscard]] TensorDescriptor encode(const Tensor& tensor, const TmaFormat& format) const;

 private:
  struct Known {
    TensorDescriptor map{};
    Tensor tensor;
    Box box{};
    std::atomic_flag in_use;

    [[nodiscard]] bool is_for(const Tensor& wanted, const Box& wanted_box) const {
      for (int axis = 0; axis < std::ssize(box); ++axis) {
        if (tensor.size(axis) != wanted.size(axis) || tensor.stride(axis) != wanted.stride(axis) ||
            box[axis] != wanted_box[axis])
          return false;
      }
      return tensor.data() == wanted.data() && tensor.dtype() == wanted.dtype();
    }
  };
  static constexpr int index_bits = 9;  // A large model's pools take two maps for each layer.

  [[nodiscard]] Known& place_of(const Tensor& tensor) {
    constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    const auto address = reinterpret_cast<std::uintptr_t>(tensor.data());
    return known_[address * golden_ratio >> (64 - index_bits)];
  }
  [[nodiscard]] bool find(TensorDescriptor& map, const Tensor& tensor, const Box& box) {
    Known& known = place_of(tensor);
    if (known.in_use.test_and_set(std::memory_order_acquire)) return false;
    const bool found = known.is_for(tensor, box);
    if (found) map = known.map;
    known.in_use.clear(std::memory_order_release);
    return found;
  }
  [[gnu::cold]] void encode_and_keep(TensorDescriptor& map, const Tensor& tensor, const Box& box);

  CUcontext context_;
  Chip chip_;
  std::array<Known, 1 << index_bits> known_;  // By a hash of the address.
};

}  // namespace nereid::jit
