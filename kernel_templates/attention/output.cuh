#pragma once

#include "kernel_templates/attention/softmax.cuh"

namespace nereid::kernel {

/// Normalises one of a thread's two rows and writes it, unless `target` is null. The quad trades
/// words first, so that each lane stores 16 bytes at a time.
template <int N>
NEREID_DEVICE void store_row(DTYPE* target, const float (&accumulator)[N], int row, Mass mass) {
  const float factor = hw::reciprocal(mass.sum);
  NEREID_UNROLL
  for (int group = 0; group < N / 16; ++group) {
    hw::Vector<u32, 4> words;
    NEREID_UNROLL
    for (int word = 0; word < 4; ++word) {
      const float* pair = &accumulator[16 * group + 4 * word + 2 * row];
      words.at[word] = mass.is_empty() ? 0 : hw::pack<DTYPE>(pair[0] * factor, pair[1] * factor);
    }
    quad_transpose(words);
    if (target != nullptr) {
      reinterpret_cast<hw::Vector<u32, 4>*>(target)[4 * group + lane_index() % 4] = words;
    }
  }
}

}  // namespace nereid::kernel
