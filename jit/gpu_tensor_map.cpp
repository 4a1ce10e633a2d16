#include "jit/gpu_tensor_map.hpp"

#include <bit>
#include <cstdint>

namespace nereid::jit {
namespace {

constexpr int rank = 4;

void encode(CUtensorMap* map, const Tensor& tensor, const Box& box) {
  const int element = size_of(tensor.dtype());
  std::array<cuuint64_t, rank> sizes{};
  std::array<cuuint64_t, rank> strides{};
  std::array<cuuint32_t, rank> extents{};
  for (int axis = 0; axis < rank; ++axis) {  // The driver counts axes from the innermost.
    const int from = rank - 1 - axis;
    sizes[axis] = tensor.size(from);
    strides[axis] = tensor.size(from) == 1 ? 0 : tensor.stride(from) * element;
    extents[axis] = box[from];
  }
  constexpr std::array types = {CU_TENSOR_MAP_DATA_TYPE_UINT8, CU_TENSOR_MAP_DATA_TYPE_UINT16,
                                CU_TENSOR_MAP_DATA_TYPE_UINT32, CU_TENSOR_MAP_DATA_TYPE_UINT64};
  constexpr std::array<cuuint32_t, rank> steps = {1, 1, 1, 1};
  check(driver().cuTensorMapEncodeTiled(
            map, types[std::countr_zero(static_cast<unsigned>(element))], rank, tensor.data(),
            sizes.data(), &strides[1], extents.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
            CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_NONE,
            CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "describe a tensor for TMA");
}

bool are_same(const Tensor& a, const Tensor& b) {
  for (int axis = 0; axis < rank; ++axis) {
    if (a.size(axis) != b.size(axis) || a.stride(axis) != b.stride(axis)) return false;
  }
  return a.data() == b.data() && a.dtype() == b.dtype();
}

}  // namespace

TensorDescriptor TensorMaps::describe(const Tensor& tensor, const Box& box) {
  TensorDescriptor map;
  static_assert(sizeof map == sizeof(CUtensorMap));
  constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;
  const auto address = reinterpret_cast<std::uintptr_t>(tensor.data());
  Known& known = known_[address * golden_ratio >> (64 - index_bits)];

  if (!known.in_use.test_and_set(std::memory_order_acquire)) {
    const bool found = are_same(known.tensor, tensor) && known.box == box;
    if (found) map = known.map;
    known.in_use.clear(std::memory_order_release);
    if (found) return map;
  }
  const ContextScope scope(context_);
  encode(reinterpret_cast<CUtensorMap*>(&map), tensor, box);
  if (!known.in_use.test_and_set(std::memory_order_acquire)) {
    known.map = map;
    known.tensor = tensor;
    known.box = box;
    known.in_use.clear(std::memory_order_release);
  }
  return map;
}

}  // namespace nereid::jit
