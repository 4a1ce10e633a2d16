#include "nereid/buffer.hpp"

#include "autotune/runtime_state.hpp"
#include "support/dtype.hpp"
#include "support/fail.hpp"

namespace nereid {

Buffer::Buffer(Runtime& runtime, Dtype dtype, const std::vector<std::int64_t>& shape, Stream stream)
    : device_(runtime.state().dispatcher(stream).device()), stream_(stream) {
  const std::size_t bytes = Tensor(nullptr, dtype, shape).elements() * size_of(dtype);
  memory_ = device_->allocate(bytes, jit::Placement::device);
  view_ = Tensor(memory_.get(), dtype, shape);
  device_->fill(memory_.get(), 0, bytes, stream_);
  device_->synchronize(stream_);
}

void Buffer::write(std::span<const double> values) {
  require(std::ssize(values) == view_.elements(), "a buffer of shape {} holds {} values, not {}",
          view_.shape(), view_.elements(), values.size());
  const std::vector<std::byte> bytes = encode(view_.dtype(), values);
  device_->copy(view_.data(), bytes.data(), bytes.size(), stream_);
  device_->synchronize(stream_);
}

std::vector<double> Buffer::read() const {
  std::vector<std::byte> bytes(view_.elements() * size_of(view_.dtype()));
  device_->copy(bytes.data(), view_.data(), bytes.size(), stream_);
  device_->synchronize(stream_);
  std::vector<double> values(view_.elements());
  decode(view_.dtype(), bytes.data(), 1, values);
  return values;
}

}  // namespace nereid
