#pragma once

#include "kernel_templates/attention/core/scorer.cuh"

namespace nereid::kernel {

/// The column that an element of an output accumulator stands for. Neighbouring columns may be
/// spread over `Interleave` fragments, where that lets the values be read in wider pieces.
template <int Interleave>
NEREID_DEVICE int output_column(int element) {
  const int fragment = element / 4;
  return fragment / Interleave * 8 * Interleave + fragment % Interleave +
         (lane_index() % 4 * 2 + element % 2) * Interleave;
}

/// Writes four neighbouring columns of a row, or those of them that it has.
template <class T>
NEREID_DEVICE void store_four(T* row, int column, i64 element_stride,
                              const hw::Vector<float, 4>& values) {
  if constexpr (STRIDED) {
    NEREID_UNROLL
    for (int i = 0; i < 4; ++i) {
      if (VALUE_DIM % plain_columns == 0 || column + i < VALUE_DIM)
        row[(column + i) * element_stride] = hw::narrow<T>(values.at[i]);
    }
  } else if constexpr (sizeof(T) == 2) {
    *reinterpret_cast<hw::Vector<u32, 2>*>(row + column) = {
        hw::pack<T>(values.at[0], values.at[1]), hw::pack<T>(values.at[2], values.at[3])};
  } else {
    *reinterpret_cast<hw::Vector<float, 4>*>(row + column) = values;
  }
}

/// Finishes and writes one of a thread's two rows, unless it is past the sequence's end.
template <int Interleave>
NEREID_DEVICE void store_row(const ScoreParams& params, RowFinder out, RowFinder lse,
                             const QueryRow& id, int slice,
                             const float (&accumulator)[out_columns / 2], int row,
                             SoftmaxState state) {
  RowEnd end(params, id, state);
  end.keep_finite(row_top(
      accumulator, row, [](float sum) { return hw::fabs(sum); },
      [](float a, float b) { return hw::fmax(a, b); }));
  const int columns = id.exists() ? hw::min(VALUE_DIM - slice * slice_width, slice_width) : 0;
  const i64 stride = STRIDED ? out.rows.element_stride : 1;
  auto* target = out.at<OUT_DTYPE>(id) + stride * slice * slice_width;
  if constexpr (Interleave == 1 && !STRIDED && is_f32) {
    NEREID_UNROLL
    for (int i = 2 * row; i < slice_width / 2; i += 4) {
      if (!id.exists()) break;
      *reinterpret_cast<hw::Vector<float, 2>*>(target + output_column<1>(i)) = {
          end.finish(accumulator[i]), end.finish(accumulator[i + 1])};
    }
  } else if constexpr (Interleave == 1 && !STRIDED) {
    // The quad trades words, so that each lane stores 16 bytes at a time.
    NEREID_UNROLL
    for (int first = 0; first < slice_width; first += 32) {
      hw::Vector<u32, 4> words = {};
      NEREID_UNROLL
      for (int word = 0; word < hw::min(4, (slice_width - first) / 8); ++word) {
        const float* pair = &accumulator[first / 2 + 4 * word + 2 * row];
        const u32 packed = hw::pack<OUT_DTYPE>(pair[0] * end.factor, pair[1] * end.factor);
        words.at[word] = end.is_zero ? 0 : packed;
      }
      quad_transpose(words);
      const int column = first + lane_index() % 4 * 8;
      if (column < columns) *reinterpret_cast<hw::Vector<u32, 4>*>(target + column) = words;
    }
  } else if constexpr (Interleave == 4) {
    // The same element of four fragments makes four neighbouring columns.
    NEREID_UNROLL
    for (int i = 0; i < out_columns / 2; ++i) {
      if (row_of(i) != row || i % 16 >= 4 || output_column<4>(i) >= columns) continue;
      const auto finished = [&](int fragment) { return end.finish(accumulator[i + 4 * fragment]); };
      store_four(target, output_column<4>(i), stride,
                 {finished(0), finished(1), finished(2), finished(3)});
    }
  } else {
    NEREID_UNROLL
    for (int i = 0; i < out_columns / 2; ++i) {
      const int column = output_column<Interleave>(i);
      if (row_of(i) != row || column >= columns) continue;
      target[column * stride] = hw::narrow<OUT_DTYPE>(end.finish(accumulator[i]));
    }
  }
  if (id.exists() && lse.rows.data != nullptr && slice == 0 && lane_index() % 4 == 0) {
    *lse.at<float>(id) = end.lse;
  }
}

}  // namespace nereid::kernel
