// Finds single values in packed weights.
//
// Constants: BITS.
#pragma once

#include "kernel_templates/hw/thread.cuh"
#include "kernel_templates/linear/params.h"

namespace nereid::kernel {

constexpr int codes_per_word = 32 / BITS;
constexpr u32 code_mask = (1 << BITS) - 1;

NEREID_DEVICE u32 code_in(u32 word, int index) {
  return word >> index % codes_per_word * BITS & code_mask;
}

class PackedView {
 public:
  explicit NEREID_DEVICE PackedView(const ConversionParams& params)
      : layout(params.layout), data_(params.packed), inputs_(params.inputs) {
    layout.format.bits = BITS;  // As a constant, it saves many divisions.
  }

  /// Negative for padding.
  NEREID_DEVICE int input_at(int depth) const {
    if (depth >= layout.depth) return -1;
    const int input = layout.has_order ? words(layout.order_offset())[depth] : depth;
    return input < inputs_ ? input : -1;
  }

  NEREID_DEVICE int gptq_group(int group) const { return words(layout.groups_offset())[group]; }

  NEREID_DEVICE u8* chunk_of(int depth, int column) const {
    return data_ + layout.chunk_offset(column / strip_columns, depth / layout.format.depth());
  }

  NEREID_DEVICE u32* codes_of(int depth, int column) const {
    return reinterpret_cast<u32*>(chunk_of(depth, column) + layout.format.codes_offset());
  }

  NEREID_DEVICE u32 code(int depth, int column) const {
    const CodePlace place =
        layout.format.place_of({depth % layout.format.depth(), column % strip_columns});
    return codes_of(depth, column)[place.word] >> place.shift & code_mask;
  }

  NEREID_DEVICE hw::u16& scale(int depth, int column) const {
    return reinterpret_cast<hw::u16*>(chunk_of(depth, column))[index_in_groups(depth, column)];
  }

  NEREID_DEVICE u32& word_of_zeros(int depth, int column) const {
    auto* zeros = reinterpret_cast<u32*>(chunk_of(depth, column) + layout.format.zeros_offset());
    return zeros[index_in_groups(depth, column) / codes_per_word];
  }

  PackedLayout layout;

 private:
  NEREID_DEVICE const int* words(i64 offset) const {
    return reinterpret_cast<const int*>(data_ + offset);
  }

  NEREID_DEVICE int index_in_groups(int depth, int column) const {
    return depth % layout.format.depth() / layout.format.group_size * strip_columns +
           column % strip_columns;
  }

  u8* data_;
  int inputs_;
};

}  // namespace nereid::kernel
