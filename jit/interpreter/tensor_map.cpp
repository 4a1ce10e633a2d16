#include "jit/interpreter/tensor_map.hpp"

#include <algorithm>

namespace nereid::jit::interpreter {

constexpr int line_bytes = 128;
constexpr int chunk_bytes = 16;

TensorDescriptor describe(const Tensor& tensor, const Box& box) {
  const int element = size_of(tensor.dtype());
  BoxCopy::Layout layout{static_cast<const std::uint8_t*>(tensor.data()), {}, {}, box};
  bool valid = tensor.rank() == 4 && box[3] * element == line_bytes && tensor.stride(3) == 1 &&
               reinterpret_cast<std::uintptr_t>(tensor.data()) % chunk_bytes == 0;
  for (int axis = 0; axis < 4; ++axis) {
    const std::int64_t size = tensor.size(axis);
    const std::int64_t stride = size == 1 && axis != 3 ? 0 : tensor.stride(axis) * element;
    valid = valid && size >= 1 && size <= std::int64_t{1} << 32 && box[axis] >= 1 &&
            box[axis] <= 256 && stride >= 0 && stride < std::int64_t{1} << 40 &&
            (axis == 3 || stride % chunk_bytes == 0);
    layout.sizes[axis] = size;
    layout.byte_strides[axis] = stride;
  }
  if (!valid) {
    fail(ErrorCode::device_failed, "TMA cannot take boxes of {} from shape {} with strides {}", box,
         tensor.shape(), tensor.strides());
  }
  TensorDescriptor map{};
  static_assert(sizeof layout <= sizeof map);
  std::memcpy(&map, &layout, sizeof layout);
  return map;
}

BoxCopy::BoxCopy(std::uint32_t address, const hw::TensorMap& map, const int* index)
    : address_(address), index_{index[0], index[1], index[2], index[3]} {
  std::memcpy(&layout_, &map, sizeof layout_);
  if (index_[3] * layout_.byte_strides[3] % chunk_bytes != 0) {
    fail(ErrorCode::device_failed, "a TMA box starts at column {}, off a 16-byte boundary",
         index[3]);
  }
}

std::uint32_t BoxCopy::bytes() const {
  return layout_.box[0] * layout_.box[1] * layout_.box[2] * line_bytes;
}

void BoxCopy::perform(const SharedMemory& shared) const {
  const auto& [data, sizes, strides, box] = layout_;
  const std::int64_t first = std::max<std::int64_t>(index_[3], 0);
  const std::int64_t last = std::min(index_[3] + box[3], sizes[3]);
  for (int line = 0; line < box[0] * box[1] * box[2]; ++line) {
    const std::array<int, 3> step = {line / box[2] / box[1], line / box[2] % box[1], line % box[2]};
    bool inside = first < last;
    std::int64_t offset = first * strides[3];
    for (int axis = 0; axis < 3 && inside; ++axis) {
      const std::int64_t at = index_[axis] + step[axis];
      inside = at >= 0 && at < sizes[axis];
      if (inside) offset += at * strides[axis];
    }
    std::array<std::uint8_t, line_bytes> content{};
    if (inside) {
      std::memcpy(&content[(first - index_[3]) * strides[3]], data + offset,
                  (last - first) * strides[3]);
    }
    for (int chunk = 0; chunk < line_bytes; chunk += chunk_bytes) {
      const std::uint32_t to = hw::swizzled(address_ + line * line_bytes + chunk);
      std::memcpy(shared.at(to, chunk_bytes, chunk_bytes), &content[chunk], chunk_bytes);
    }
  }
}

}  // namespace nereid::jit::interpreter
