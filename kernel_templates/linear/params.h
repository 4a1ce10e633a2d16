#pragma once

#include "kernel_templates/common/tile.h"
#include "kernel_templates/linear/layout.h"

namespace nereid::kernel {

constexpr int slab_depth = line_bytes / 2;  // The inputs in one line of a tile of x.

/// How a block's warps divide its tile. Those of one *slice* lie side by side along the outputs.
/// The slices take the chunks of each strip round-robin, so a stage has one chunk for each.
struct LinearTile {
  ChunkFormat format;
  int rows;
  int columns;
  int warp_columns;
  int warps;

  [[nodiscard]] constexpr int strips() const { return columns / strip_columns; }
  [[nodiscard]] constexpr int warp_strips() const { return warp_columns / strip_columns; }
  [[nodiscard]] constexpr int slice_warps() const { return columns / warp_columns; }
  [[nodiscard]] constexpr int slices() const { return warps / slice_warps(); }

  /// Of x, for one chunk.
  [[nodiscard]] constexpr int input_bytes() const { return rows * format.depth() * 2; }
  [[nodiscard]] constexpr int stage_bytes() const {
    return slices() * (input_bytes() + strips() * format.bytes());
  }
  /// Of all slices' sums, which take the place of the stages at the end.
  [[nodiscard]] constexpr int partial_bytes() const { return slices() * rows * columns * 4; }
};

constexpr int linear_control_bytes = 1024;

struct LinearParams {
  hw::TensorMap x_map;
  const u8* weights;
  i64 strip_bytes;
  const void* x;
  i64 x_stride;
  void* out;
  i64 out_stride;
  const hw::u16* bias;
  i64 bias_stride;
  hw::Reuse weight_reuse;
  int rows;
  int depth;
  int strips;
  int splits;         // The blocks of a cluster, which divide the chunks.
  int split_chunks;   // Each takes so many,
  int longer_splits;  // and the first few one more.
  int zero_offset;    // Added to a stored zero point.
  bool bias_is_f16;
};

constexpr int gather_threads = 512;
constexpr int gather_vectors = 2;  // For each thread.
constexpr int gather_vector_size = 8;
constexpr int most_staged_inputs = 1 << 15;

struct GatherParams {
  const hw::u16* x;
  i64 row_stride;
  i64 element_stride;
  const int* order;  // Null keeps the order.
  hw::u16* gathered;
  int inputs;
  int depth;
};

/// A matrix with contiguous rows.
template <class T>
struct Matrix {
  T* data;
  i64 row_stride;

  [[nodiscard]] constexpr T& at(i64 row, i64 column) const {
    return data[row * row_stride + column];
  }
};

constexpr int conversion_threads = chunk_code_bytes / 4;

struct ConversionParams {
  PackedLayout layout;
  u8* packed;
  int inputs;
  int zero_offset;
  u32 common_zero;
  Matrix<u32> qweight;
  Matrix<u32> qzeros;
  Matrix<hw::u16> scales;
  const int* depths;  // For unpacking: where each input is, and then where each group starts.
  Matrix<hw::u16> dense;
};

}  // namespace nereid::kernel
