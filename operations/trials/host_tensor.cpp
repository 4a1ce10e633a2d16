#include "operations/trials/host_tensor.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "kernel_templates/common/rows.h"
#include "support/dtype.hpp"
#include "support/parallel.hpp"

namespace nereid {

HostTensor::HostTensor(jit::Device& device, const Tensor& tensor, Stream stream) : view_(tensor) {
  if (tensor.elements() == 0) return;
  const int element = size_of(tensor.dtype());
  std::int64_t begin = 0;
  std::int64_t end = element;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    (tensor.stride(axis) < 0 ? begin : end) +=
        (tensor.size(axis) - 1) * tensor.stride(axis) * element;
  }
  bytes_ = std::make_unique_for_overwrite<std::byte[]>(end - begin);
  device.copy(bytes_.get(), static_cast<std::byte*>(tensor.data()) + begin, end - begin, stream);
  device.synchronize(stream);
  view_ = Tensor(bytes_.get() - begin, tensor.dtype(), tensor.shape(), tensor.strides());
}

const std::byte* HostTensor::address(Index index) const {
  std::int64_t offset = 0;
  for (int axis = 0; const std::int64_t at : index) {
    if (view_.size(axis) != 1) offset += at * view_.stride(axis);
    ++axis;
  }
  return static_cast<const std::byte*>(view_.data()) + offset * size_of(view_.dtype());
}

double HostTensor::at(Index index) const {
  double value = 0;
  decode(view_.dtype(), address(index), 1, {&value, 1});
  return value;
}

void HostTensor::read_row(Index index, std::span<double> row) const {
  decode(view_.dtype(), address(index), view_.strides().back(), row);
}

std::int64_t HostTensor::rows() const {
  return view_.elements() == 0 ? 0 : view_.elements() / view_.shape().back();
}

const std::byte* HostTensor::flat_row(std::int64_t number) const {
  std::int64_t offset = 0;
  for (int axis = view_.rank() - 2; axis >= 0; number /= view_.size(axis--)) {
    offset += number % view_.size(axis) * view_.stride(axis);
  }
  return address({}) + offset * size_of(view_.dtype());
}

void HostTensor::read_flat_row(std::int64_t number, std::span<double> row) const {
  decode(view_.dtype(), flat_row(number), view_.strides().back(), row);
}

std::vector<std::int64_t> HostTensor::integers() const {
  std::vector<std::int64_t> all;
  for (std::int64_t row = 0; row < rows(); ++row) {
    const kernel::Indices indices = {flat_row(row), 0, view_.strides().back(),
                                     view_.dtype() == Dtype::i64};
    for (std::int64_t column = 0; column < view_.shape().back(); ++column)
      all.push_back(indices.at(0, column));
  }
  return all;
}

std::vector<double> HostTensor::values() const {
  std::vector<double> all(view_.elements());
  for (std::int64_t row = 0; row < rows(); ++row) {
    const std::int64_t width = view_.shape().back();
    read_flat_row(row, std::span(all).subspan(row * width, width));
  }
  return all;
}

std::size_t HostTensor::count_nans() const {
  constexpr std::int64_t rows_per_task = 4096;
  const std::int64_t total = rows();
  std::atomic<std::size_t> nans = 0;
  parallel_for(hw::ceil_div(total, rows_per_task), [&](std::int64_t task) {
    std::vector<double> row(view_.shape().back());
    std::size_t found = 0;
    for (auto at = task * rows_per_task; at < std::min((task + 1) * rows_per_task, total); ++at) {
      read_flat_row(at, row);
      found += std::ranges::count_if(row, [](double value) { return std::isnan(value); });
    }
    nans += found;
  });
  return nans;
}

}  // namespace nereid
