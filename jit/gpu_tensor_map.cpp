#include "jit/gpu_tensor_map.hpp"

#include <bit>
#include <cstdint>

#include "support/extent.hpp"

namespace nereid::jit {
namespace {

void encode_into(CUtensorMap* map, const Tensor& tensor, const TmaFormat& format) {
  const int rank = tensor.rank();
  const int element = size_of(tensor.dtype());
  std::array<cuuint64_t, Tensor::max_rank> sizes{};
  std::array<cuuint64_t, Tensor::max_rank> strides{};
  std::array<cuuint32_t, Tensor::max_rank> extents{};
  for (int axis = 0; axis < rank; ++axis) {  // The driver counts axes from the innermost.
    const int from = rank - 1 - axis;
    sizes[axis] = tensor.size(from);
    strides[axis] = tensor.size(from) == 1 ? 0 : tensor.stride(from) * element;
    extents[axis] = format.box[from];
  }
  constexpr std::array<cuuint32_t, Tensor::max_rank> steps = {1, 1, 1, 1, 1};
  check(driver().cuTensorMapEncodeTiled(
            map, static_cast<CUtensorMapDataType>(format.type), rank, tensor.data(), sizes.data(),
            &strides[1], extents.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
            static_cast<CUtensorMapSwizzle>(format.swizzle),
            format.promotes_to_l2 ? CU_TENSOR_MAP_L2_PROMOTION_L2_128B
                                  : CU_TENSOR_MAP_L2_PROMOTION_NONE,
            format.pads_with_nan ? CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA
                                 : CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "describe a tensor for TMA");
}

/// On Blackwell, one bit of a map says that its tensor spans 128 KiB or more. Drivers set it for
/// some smaller views too, and TMA may then fault on memory past them. NVIDIA's release notes for
/// driver 595.71.05 advise clearing it. Versions up to CUDA 13.3 are reported to need that, and it
/// changes nothing in a correct map, so the version is not asked.
void mend_small_map(TensorDescriptor& map, const Tensor& tensor, const Chip& chip) {
  constexpr int large_tensor_bit = 85;
  constexpr std::size_t large_tensor_bytes = std::size_t{128} << 10;
  const bool is_blackwell = chip.capability >= 100 && chip.capability < 130;
  if (is_blackwell && extent_of(tensor).size() < large_tensor_bytes)
    map.opaque[large_tensor_bit / 8] &= ~(std::byte{1} << large_tensor_bit % 8);
}

}  // namespace

TensorDescriptor TensorMaps::encode(const Tensor& tensor, const TmaFormat& format) const {
  // The driver wants it aligned, and GCC does not always align the place for a returned value.
  CUtensorMap aligned;
  const ContextScope scope(context_);
  encode_into(&aligned, tensor, format);
  auto map = std::bit_cast<TensorDescriptor>(aligned);
  mend_small_map(map, tensor, chip_);
  return map;
}

void TensorMaps::encode_and_keep(TensorDescriptor& map, const Tensor& tensor, const Box& box) {
  constexpr std::array types = {CU_TENSOR_MAP_DATA_TYPE_UINT8, CU_TENSOR_MAP_DATA_TYPE_UINT16,
                                CU_TENSOR_MAP_DATA_TYPE_UINT32, CU_TENSOR_MAP_DATA_TYPE_UINT64};
  map = encode(tensor, {types[std::countr_zero(static_cast<unsigned>(size_of(tensor.dtype())))],
                        CU_TENSOR_MAP_SWIZZLE_128B,
                        {box[0], box[1], box[2], box[3]}});
  Known& known = place_of(tensor);
  if (known.in_use.test_and_set(std::memory_order_acquire)) return;
  known.map = map;
  known.tensor = tensor;
  known.box = box;
  known.in_use.clear(std::memory_order_release);
}

}  // namespace nereid::jit
