// From packed weights to a dense matrix.
//
// Constants: BITS and DTYPE.
#include "kernel_templates/hw/math.cuh"
#include "kernel_templates/linear/packed_view.cuh"

namespace nereid::kernel {

/// The grid is [steps of the depth, parts of a row]. The dense matrix is [inputs, outputs].
NEREID_KERNEL(nereid_linear_dequantize, conversion_threads, 1, ConversionParams) {
  const PackedView packed(params);
  const int first = static_cast<int>(blockIdx.x) * step_depth;
  const auto column = static_cast<int>(blockIdx.y * conversion_threads + threadIdx.x);
  if (column >= packed.layout.outputs) return;
  const float scale = hw::widen(hw::f16{packed.scale(first, column)});
  const u32 stored = packed.layout.format.has_zeros
                         ? code_in(packed.word_of_zeros(first, column), column)
                         : params.common_zero;
  const int zero = static_cast<int>(stored) + params.zero_offset;
  NEREID_UNROLL
  for (int i = 0; i < step_depth; ++i) {
    const int input = packed.input_at(first + i);
    if (input < 0) continue;
    const int code = static_cast<int>(packed.code(first + i, column));
    params.dense.at(input, column) =
        hw::narrow<DTYPE>(scale * static_cast<float>(code - zero)).bits;
  }
}

}  // namespace nereid::kernel
