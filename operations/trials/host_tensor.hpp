#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <vector>

#include "jit/device.hpp"

namespace nereid {

/// A copy, on the host, of a device tensor with any strides.
class HostTensor {
 public:
  using Index = std::initializer_list<std::int64_t>;

  /// Waits for the stream. A tensor that is left out gives an empty copy.
  HostTensor(jit::Device& device, const Tensor& tensor, Stream stream);

  [[nodiscard]] const Tensor& view() const { return view_; }
  [[nodiscard]] std::int64_t size(int axis) const { return view_.size(axis); }

  /// An axis of size 1 broadcasts.
  [[nodiscard]] double at(Index index) const;
  /// `index` leaves out the last axis.
  void read_row(Index index, std::span<double> row) const;
  /// All elements, in row-major order.
  [[nodiscard]] std::vector<double> values() const;
  /// The same for i32 or i64, with all 64 bits.
  [[nodiscard]] std::vector<std::int64_t> integers() const;
  [[nodiscard]] std::size_t count_nans() const;

 private:
  [[nodiscard]] const std::byte* address(Index index) const;
  [[nodiscard]] std::int64_t rows() const;
  [[nodiscard]] const std::byte* flat_row(std::int64_t number) const;
  void read_flat_row(std::int64_t number, std::span<double> row) const;

  std::shared_ptr<std::byte[]> bytes_;
  Tensor view_;
};

}  // namespace nereid
