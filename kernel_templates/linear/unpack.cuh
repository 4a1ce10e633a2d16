// From packed weights back to GPTQ's tensors.
//
// Constants: BITS.
#include "kernel_templates/linear/packed_view.cuh"

namespace nereid::kernel {

/// The grid is [rows of qweight and then groups, parts of a row].
NEREID_KERNEL(nereid_linear_unpack, conversion_threads, 1, ConversionParams) {
  const PackedView packed(params);
  const auto row = static_cast<int>(blockIdx.x);
  const auto column = static_cast<int>(blockIdx.y * conversion_threads + threadIdx.x);
  if (column >= packed.layout.outputs) return;
  const int group = row - params.inputs / codes_per_word;
  if (group < 0) {
    u32 word = 0;
    for (int i = 0; i < codes_per_word; ++i)
      word |= packed.code(params.depths[row * codes_per_word + i], column) << i * BITS;
    params.qweight.at(row, column) = word;
    return;
  }
  const int depth = params.depths[params.inputs + group];
  params.scales.at(group, column) = packed.scale(depth, column);
  if (column % codes_per_word != 0) return;
  params.qzeros.at(group, column / codes_per_word) = packed.layout.format.has_zeros
                                                         ? packed.word_of_zeros(depth, column)
                                                         : params.common_zero * (~0U / code_mask);
}

}  // namespace nereid::kernel
