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

}  // namespace

void TensorMaps::encode_and_keep(TensorDescriptor& map, const Tensor& tensor, const Box& box) {
  static_assert(sizeof map == sizeof(CUtensorMap));
  const ContextScope scope(context_);
  encode(reinterpret_cast<CUtensorMap*>(&map), tensor, box);
  Known& known = place_of(tensor);
  if (known.in_use.test_and_set(std::memory_order_acquire)) return;
  known.map = map;
  known.tensor = tensor;
  known.box = box;
  known.in_use.clear(std::memory_order_release);
}

}  // namespace nereid::jit
