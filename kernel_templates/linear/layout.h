// How GPTQ weights lie in memory once they are packed.
//
// Inputs are sorted by group. A *strip* has all weights of 16 outputs, as a run of *chunks*. A
// chunk has the scales and zero points of its groups, and then 1 KiB of codes, in the order in
// which the lanes of a warp hold them as the left operand of a tensor-core product.
#pragma once

#include "kernel_templates/common/rows.h"

namespace nereid::kernel {

constexpr int strip_columns = 16;
constexpr int step_depth = 16;  // The inputs of one tensor-core product.
constexpr int chunk_code_bytes = 1024;
constexpr int half_chunk_bytes = chunk_code_bytes / 2;  // One 16-byte load by each lane.

/// An input of a chunk, and an output of its strip.
struct WeightIndex {
  int input;
  int column;
};

struct CodePlace {
  int word;  // Among the chunk's codes.
  int shift;
};

struct ChunkFormat {
  int bits;
  int group_size;  // It divides the depth.
  bool has_zeros;  // Otherwise all weights have the same zero point.

  [[nodiscard]] constexpr int depth() const { return 8 * chunk_code_bytes / strip_columns / bits; }
  [[nodiscard]] constexpr int groups() const { return depth() / group_size; }
  /// Scales are f16, and zero points are packed as GPTQ's are. Both are [groups, strip_columns].
  [[nodiscard]] constexpr int zeros_offset() const { return groups() * strip_columns * 2; }
  [[nodiscard]] constexpr int codes_offset() const {
    return zeros_offset() + (has_zeros ? hw::round_up(groups() * strip_columns * bits / 8, 16) : 0);
  }
  [[nodiscard]] constexpr int bytes() const { return codes_offset() + chunk_code_bytes; }

  /// An operand register's two codes lie 16 bits apart, so that one mask takes both.
  [[nodiscard]] constexpr int pairs_per_word() const { return 16 / bits; }

  /// A lane's two rows of the operand are neighbouring outputs, so it stores them as one word.
  [[nodiscard]] constexpr CodePlace place_of(WeightIndex weight) const {
    const int lane = weight.column / 2 * 4 + weight.input % 8 / 2;
    const int pair = weight.input / 8 * 2 + weight.column % 2;
    const int word = pair / pairs_per_word();
    return {word / 4 * 128 + lane * 4 + word % 4,
            weight.input % 2 * 16 + pair % pairs_per_word() * bits};
  }

  [[nodiscard]] constexpr WeightIndex weight_at(CodePlace place) const {
    const int lane = place.word % 128 / 4;
    const int word = place.word / 128 * 4 + place.word % 4;
    const int pair = word * pairs_per_word() + place.shift % 16 / bits;
    return {pair / 2 * 8 + lane % 4 * 2 + place.shift / 16, lane / 4 * 2 + pair % 2};
  }
};

/// The strips are followed by two tables of i32: the order, if there is one, and the groups.
struct PackedLayout {
  ChunkFormat format;
  int depth;  // The inputs, with the padding of uneven groups.
  int outputs;
  bool has_order;

  [[nodiscard]] constexpr int strips() const { return outputs / strip_columns; }
  [[nodiscard]] constexpr int chunks() const { return ceil_div(depth, format.depth()); }
  [[nodiscard]] constexpr int groups() const { return ceil_div(depth, format.group_size); }

  /// A strip ends half a chunk early if it can. What is read in its place meets zeros of x.
  [[nodiscard]] constexpr int cut_bytes() const {
    return chunks() * format.depth() - depth >= format.depth() / 2 ? half_chunk_bytes : 0;
  }
  [[nodiscard]] constexpr i64 strip_bytes() const {
    return i64{chunks()} * format.bytes() - cut_bytes();
  }
  [[nodiscard]] constexpr i64 chunk_offset(int strip, int chunk) const {
    return strip * strip_bytes() + i64{chunk} * format.bytes();
  }

  /// The order has the input at each depth, or -1 for padding.
  [[nodiscard]] constexpr i64 order_offset() const {
    return strips() * strip_bytes() + cut_bytes();
  }
  /// The groups are GPTQ's numbers for the packed ones.
  [[nodiscard]] constexpr i64 groups_offset() const {
    return order_offset() + (has_order ? i64{4} * depth : 0);
  }
  [[nodiscard]] constexpr i64 bytes() const { return groups_offset() + i64{4} * groups(); }
};

}  // namespace nereid::kernel
