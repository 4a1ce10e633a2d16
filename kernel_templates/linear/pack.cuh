// From GPTQ's tensors to packed weights.
//
// Constants: BITS.
#include "kernel_templates/linear/packed_view.cuh"

namespace nereid::kernel {

/// The grid is [chunks, strips]. The tables are already there, and all else is zero.
NEREID_KERNEL(nereid_linear_pack, conversion_threads, 1, ConversionParams) {
  const PackedView packed(params);
  const ChunkFormat& format = packed.layout.format;
  const auto thread = static_cast<int>(threadIdx.x);
  const int first_depth = static_cast<int>(blockIdx.x) * format.depth();
  const int first_column = static_cast<int>(blockIdx.y) * strip_columns;

  u32 word = 0;
  for (int shift = 0; shift < 32; shift += BITS) {
    const WeightIndex weight = format.weight_at({thread, shift});
    const int input = packed.input_at(first_depth + weight.input);
    if (input < 0) continue;
    word |= code_in(params.qweight.at(input / codes_per_word, first_column + weight.column), input)
            << shift;
  }
  // The words that are cut from a strip's end are all zero, and must not be written.
  if (word != 0) packed.codes_of(first_depth, first_column)[thread] = word;

  const int depth = first_depth + thread / strip_columns * format.group_size;
  if (depth >= hw::min(first_depth + format.depth(), packed.layout.depth)) return;
  const int group = packed.gptq_group(depth / format.group_size);
  const int column = first_column + thread % strip_columns;
  packed.scale(depth, column) = params.scales.at(group, column);
  if (format.has_zeros && column % codes_per_word == 0)
    packed.word_of_zeros(depth, column) = params.qzeros.at(group, column / codes_per_word);
}

}  // namespace nereid::kernel
