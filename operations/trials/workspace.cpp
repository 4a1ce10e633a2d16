#include "operations/trials/workspace.hpp"

#include <algorithm>
#include <random>

#include "autotune/runtime_state.hpp"
#include "support/dtype.hpp"

namespace nereid {
namespace {

std::size_t bytes_of(const Tensor& dense) { return dense.elements() * size_of(dense.dtype()); }

}  // namespace

Workspace::Workspace(Runtime& runtime, Stream stream)
    : runtime_(runtime), stream_(stream), device_(*runtime.state().dispatcher(stream).device()) {}

Tensor Workspace::filled(Dtype dtype, const Shape& shape, std::span<const double> values) {
  const Tensor tensor = buffers_.emplace_back(runtime_, dtype, shape, stream_).view();
  auto* data = static_cast<std::byte*>(tensor.data());
  const std::vector<std::byte> period = encode(dtype, values);
  const std::size_t bytes = bytes_of(tensor);
  device_.copy(data, period.data(), std::min(period.size(), bytes), stream_);
  for (std::size_t done = period.size(); done != 0 && done < bytes; done *= 2) {
    device_.copy(data + done, data, std::min(done, bytes - done), stream_);
  }
  device_.synchronize(stream_);
  return tensor;
}

Tensor Workspace::normal(Dtype dtype, const Shape& shape, double deviation) {
  // With a prime period, rows repeat only that many rows apart, and gigabytes fill at device speed.
  constexpr std::int64_t period = 262139;
  std::vector<double> values(std::min(Tensor(nullptr, dtype, shape).elements(), period));
  std::mt19937_64 random(buffers_.size());
  std::normal_distribution<double> distribution(0, deviation);
  std::ranges::generate(values, [&] { return distribution(random); });
  return filled(dtype, shape, values);
}

Tensor Workspace::poisoned(Dtype dtype, const Shape& shape) {
  const Tensor tensor = filled(dtype, shape, {});
  poison(tensor);
  return tensor;
}

void Workspace::poison(const Tensor& dense) const {
  device_.fill(dense.data(), 0xff, bytes_of(dense), stream_);
  device_.synchronize(stream_);
}

void Workspace::copy(const Tensor& to, const Tensor& dense) const {
  device_.copy(to.data(), dense.data(), bytes_of(dense), stream_);
  device_.synchronize(stream_);
}

HostTensor Workspace::download(const Tensor& tensor) const { return {device_, tensor, stream_}; }

}  // namespace nereid
