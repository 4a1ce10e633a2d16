// The two products of attention for one warp, by mma.sync from swizzled tiles. The warp has M
// blocks of 16 rows, which share each operand that it loads.
#pragma once

#include "kernel_templates/attention/core/kv_tile.cuh"
#include "kernel_templates/attention/core/softmax.cuh"
#include "kernel_templates/attention/mma/operands.cuh"

namespace nereid::kernel {

/// How `multiply_values` spreads the columns of the output over its fragments.
constexpr int value_interleave = kv_bytes == 1 ? 2 : kv_bytes * kv_bytes / 4;

/// The address of a lane's row for ldmatrix. `row` is a multiple of 8 and `byte` of 32, both known
/// when compiling, so only the part within a line costs an instruction.
template <int Width>
NEREID_DEVICE u32 matrix_row(const u8* tile, int row, int byte, int lane_row, int lane_byte) {
  const u32 own = hw::swizzled(tile_offset(Width, lane_row, lane_byte)) ^ byte % line_bytes;
  return hw::shared_address(tile) + own + tile_offset(Width, row, byte / line_bytes * line_bytes);
}

/// A warp's operands from 32 bytes of each of 16 keys, or of their values.
using Matrices = hw::Vector<u32, 4>;

template <int Width>
NEREID_DEVICE Matrices key_matrices(const KeyValueTile<Width>& tile, int key, int byte) {
  const int lane = lane_index();
  Matrices loaded;
  hw::load_matrices(loaded.at, matrix_row<Width>(tile.keys, key, byte, lane / 16 * 8 + lane % 8,
                                                 lane / 8 % 2 * 16));
  return loaded;
}

template <int Width>
NEREID_DEVICE Matrices value_matrices(const KeyValueTile<Width>& tile, int key, int byte) {
  const int lane = lane_index();
  Matrices loaded;
  hw::load_matrices_transposed(
      loaded.at, matrix_row<Width>(tile.values, key, byte, lane % 16, lane / 16 * 16));
  return loaded;
}

/// The keys of a tile from `first` on, which is a multiple of 16.
template <int Width>
struct TilePart {
  const KeyValueTile<Width>& tile;
  int first;
};

template <int Width>
NEREID_DEVICE Matrices key_matrices(const TilePart<Width>& part, int key, int byte) {
  return key_matrices(part.tile, part.first + key, byte);
}

template <int Width>
NEREID_DEVICE Matrices value_matrices(const TilePart<Width>& part, int key, int byte) {
  return value_matrices(part.tile, part.first + key, byte);
}

/// A whole tile in a warp's registers, so that its place in shared memory can be refilled at once.
template <int Width>
struct HeldTile {
  static constexpr int key_steps = padded_keys * kv_bytes / step_bytes;
  static constexpr int value_steps = out_columns * kv_bytes / step_bytes;

  Matrices keys[Width / 16][key_steps];
  Matrices values[Width / 16][value_steps];

  NEREID_DEVICE explicit HeldTile(const KeyValueTile<Width>& tile) {
    NEREID_UNROLL
    for (int key = 0; key < Width; key += 16) {
      NEREID_UNROLL
      for (int step = 0; step < key_steps; ++step)
        keys[key / 16][step] = key_matrices(tile, key, step * step_bytes);
      NEREID_UNROLL
      for (int step = 0; step < value_steps; ++step)
        values[key / 16][step] = value_matrices(tile, key, step * step_bytes);
    }
  }
};

template <int Width>
NEREID_DEVICE Matrices key_matrices(const HeldTile<Width>& tile, int key, int byte) {
  return tile.keys[key / 16][byte / step_bytes];
}

template <int Width>
NEREID_DEVICE Matrices value_matrices(const HeldTile<Width>& tile, int key, int byte) {
  return tile.values[key / 16][byte / step_bytes];
}

/// scores = q keys^T, where `query(m, step)` gives what `load_queries` put there.
template <int Width, int M, class Query, class Tile>
NEREID_DEVICE void multiply_keys(float (&scores)[M][Width / 2], Query query, const Tile& tile) {
  NEREID_UNROLL
  for (int i = 0; i < M * Width / 2; ++i) scores[i % M][i / M] = 0;

  constexpr int steps = kv_bytes == 1 ? 2 : 1;  // Of q, in 32 bytes of a key.
  NEREID_UNROLL
  for (int step = 0; step < query_word_count / 4; step += steps) {
    QueryWords a[M][steps];
    NEREID_UNROLL
    for (int i = 0; i < M * steps; ++i)
      a[i / steps][i % steps] = query(i / steps, step + i % steps);
    NEREID_UNROLL
    for (int key = 0; key < Width; key += 16) {
      const Matrices loaded = key_matrices(tile, key, step / steps * step_bytes);
      NEREID_UNROLL
      for (int i = 0; i < 2 * steps; ++i) {
        const u32 b[2] = {
            kv_bytes == 1 ? dequantise_pair<KV_DTYPE, Operand>(loaded.at[i]) : loaded.at[2 * i % 4],
            kv_bytes == 1 ? dequantise_pair<KV_DTYPE, Operand>(loaded.at[i] >> 16)
                          : loaded.at[2 * i % 4 + 1]};
        NEREID_UNROLL
        for (int m = 0; m < M; ++m)
          hw::mma<Operand>(&scores[m][key / 2 + i / steps * 4], a[m][i % steps].at, b);
      }
    }
  }
}

/// The same for f32, with `query(step)`.
template <int Width, bool Precise, class Query>
NEREID_DEVICE void multiply_f32_keys(float (&scores)[Width / 2], Query query, const u8* keys) {
  const int lane = lane_index();
  NEREID_UNROLL
  for (int i = 0; i < Width / 2; ++i) scores[i] = 0;
  const auto multiply = [&](int step) {
    const QueryWords words[3] = {query(step), query(step + 1), query(step + 2)};
    SplitOperand<8> a(reinterpret_cast<const u32*>(words));
    NEREID_UNROLL
    for (int i = 0; i < 8; ++i) a.high[i] = words[i / 4].at[i % 4];
    NEREID_UNROLL
    for (int i = 0; i < 4; ++i) a.low[i] = words[2].at[i];
    NEREID_UNROLL
    for (int key = 0; key < Width; key += 8) {
      u32 b[4];
      hw::load_matrices(
          b, matrix_row<Width>(keys, key, step / 3 * 2 * step_bytes, lane % 8, lane / 8 * 16));
      if constexpr (Precise) {
        precise_mma<1>(&scores[key / 2], a.high, b);
      } else {
        split_mma(&scores[key / 2], a, SplitOperand<4>(b));
      }
    }
  };
  if constexpr (Precise) {
    // Unrolled, it would crowd the usual path out of the registers and the instruction cache.
    NEREID_NO_UNROLL
    for (int step = 0; step < query_word_count / 4; step += 3) multiply(step);
  } else {
    NEREID_UNROLL
    for (int step = 0; step < query_word_count / 4; step += 3) multiply(step);
  }
}

/// out = out * factors + probabilities values
///
/// Each tile's sum starts from zero and joins the total by a rounded addition. The tensor cores
/// truncate, which over thousands of keys would add up to more than f32's error.
template <int Width>
NEREID_DEVICE void multiply_f32_values(float (&out)[out_columns / 2], const float (&factors)[2],
                                       const float (&probabilities)[Width / 2], const u8* values) {
  const int lane = lane_index();
  NEREID_UNROLL
  for (int column = 0; column < out_columns; column += 32) {
    float sums[16] = {};
    NEREID_UNROLL
    for (int key = 0; key < Width; key += 16) {
      // A lane has the probabilities of keys 2c and 2c + 1 of each 8, so it takes their values.
      u32 a[8];
      hw::Vector<u32, 4> rows[4];
      NEREID_UNROLL
      for (int i = 0; i < 4; ++i) {
        a[2 * i] = hw::bits_of(probabilities[key / 2 + i / 2 * 4 + i % 2]);
        a[2 * i + 1] = hw::bits_of(probabilities[key / 2 + i / 2 * 4 + i % 2 + 2]);
        rows[i] = *reinterpret_cast<const hw::Vector<u32, 4>*>(
            values + hw::swizzled(tile_offset(Width, lane % 4 * 2 + i % 2, lane / 4 * 16)) +
            tile_offset(Width, key + i / 2 * 8, 4 * column));
      }
      NEREID_UNROLL
      for (int i = 0; i < 4; ++i) {
        const u32 b[4] = {rows[0].at[i], rows[1].at[i], rows[2].at[i], rows[3].at[i]};
        split_mma(&sums[4 * i], SplitOperand<8>(a), SplitOperand<4>(b, Side::values));
      }
    }
    NEREID_UNROLL
    for (int i = 0; i < 16; ++i)
      out[column / 2 + i] = hw::fma(out[column / 2 + i], factors[row_of(i)], sums[i]);
  }
}

/// out += probabilities values
template <int Width, int M, class Tile>
NEREID_DEVICE void multiply_values(float (&out)[M][out_columns / 2],
                                   const float (&probabilities)[M][Width / 2], const Tile& tile) {
  constexpr int fragments = kv_bytes == 1 ? 4 : 2;  // Of the output, in 32 bytes of a value.
  u32 a[M][Width / 4];
  NEREID_UNROLL
  for (int m = 0; m < M; ++m) pack_probabilities(a[m], probabilities[m]);
  NEREID_UNROLL
  for (int key = 0; key < Width; key += 16) {
    NEREID_UNROLL
    for (int column = 0; column < out_columns; column += 8 * fragments) {
      const Matrices loaded = value_matrices(tile, key, column * kv_bytes);
      NEREID_UNROLL
      for (int i = 0; i < fragments; ++i) {
        u32 b[2];
        NEREID_UNROLL
        for (int half = 0; half < 2; ++half) {
          // Of 8-bit values, a word holds two columns of two keys: one for each fragment.
          const u32 word = loaded.at[i / value_interleave * 2 + half];
          b[half] = kv_bytes == 1 ? dequantise_pair<KV_DTYPE, Operand>(
                                        hw::permute_bytes(word, 0, 0x3120) >> i % 2 * 16)
                                  : word;
        }
        NEREID_UNROLL
        for (int m = 0; m < M; ++m)
          hw::mma<Operand>(&out[m][column / 2 + 4 * i], &a[m][key / 4], b);
      }
    }
  }
}

}  // namespace nereid::kernel
