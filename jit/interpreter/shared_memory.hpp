#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>

#include "support/fail.hpp"

namespace nereid::jit::interpreter {

/// A block's shared memory. It starts as poison: NaN in every float format, and -1 as an integer.
class SharedMemory {
 public:
  explicit SharedMemory(std::size_t bytes)
      : bytes_(bytes), data_(static_cast<std::uint8_t*>(::operator new(bytes, alignment))) {
    poison(0, bytes, 1);
  }

  [[nodiscard]] std::uint8_t* data() const { return data_.get(); }

  /// Checks the bounds and the alignment of an access by the hardware.
  [[nodiscard]] std::uint8_t* at(std::size_t address, std::size_t bytes, std::size_t align) const {
    if (address + bytes > bytes_ || address % align != 0) [[unlikely]] {
      fail(ErrorCode::device_failed,
           "an access of {} bytes at shared address {:#x} is outside the block's {} bytes, or not "
           "aligned to {}",
           bytes, address, bytes_, align);
    }
    return data() + address;
  }

  void poison(std::size_t address, std::size_t bytes, std::size_t align) const {
    std::memset(at(address, bytes, align), 0xff, bytes);
  }

 private:
  static constexpr std::align_val_t alignment{1024};
  struct Free {
    void operator()(std::uint8_t* data) const { ::operator delete(data, alignment); }
  };

  std::size_t bytes_;
  std::unique_ptr<std::uint8_t, Free> data_;
};

}  // namespace nereid::jit::interpreter
