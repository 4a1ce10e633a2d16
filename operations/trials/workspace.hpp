#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "jit/device.hpp"
#include "nereid/buffer.hpp"
#include "operations/trials/host_tensor.hpp"

namespace nereid {

/// Makes and owns the tensors of a trial or a test, on one stream.
class Workspace {
 public:
  using Shape = std::vector<std::int64_t>;

  explicit Workspace(Runtime& runtime, Stream stream = nullptr);

  [[nodiscard]] Runtime& runtime() const { return runtime_; }
  [[nodiscard]] Stream stream() const { return stream_; }
  [[nodiscard]] jit::Device& device() const { return device_; }

  /// Repeats `values` until the tensor is full.
  [[nodiscard]] Tensor filled(Dtype dtype, const Shape& shape, std::span<const double> values);
  /// Standard normal values times `deviation`. They are the same in every run.
  [[nodiscard]] Tensor normal(Dtype dtype, const Shape& shape, double deviation = 1);
  [[nodiscard]] Tensor poisoned(Dtype dtype, const Shape& shape);

  /// Sets a dense tensor to NaN.
  void poison(const Tensor& dense) const;
  void copy(const Tensor& to, const Tensor& dense) const;
  [[nodiscard]] HostTensor download(const Tensor& tensor) const;

 private:
  Runtime& runtime_;
  Stream stream_;
  jit::Device& device_;
  std::vector<Buffer> buffers_;
};

}  // namespace nereid
