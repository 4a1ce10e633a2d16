// TMA's view of a tensor, and the copy of one box.
#pragma once

#include "jit/device.hpp"
#include "jit/interpreter/shared_memory.hpp"

namespace nereid::jit::interpreter {

/// Refuses what the driver would refuse.
[[nodiscard]] TensorDescriptor describe(const Tensor& tensor, const Box& box);

class BoxCopy {
 public:
  BoxCopy(std::uint32_t address, const hw::TensorMap& map, const int* index);

  [[nodiscard]] std::uint32_t bytes() const;
  void perform(const SharedMemory& shared) const;

  /// What the interpreter keeps in a `hw::TensorMap`.
  struct Layout {
    const std::uint8_t* data;
    std::array<std::int64_t, 4> sizes;
    std::array<std::int64_t, 4> byte_strides;
    Box box;
  };

 private:
  std::uint32_t address_;
  Layout layout_{};
  std::array<std::int64_t, 4> index_;
};

}  // namespace nereid::jit::interpreter
