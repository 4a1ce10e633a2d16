// Turns 8-bit keys and values into the type of the weights, which is exact.
#pragma once

#include "kernel_templates/attention/shape.cuh"
#include "kernel_templates/hw/bytes.cuh"

namespace nereid::kernel {

constexpr bool has_integer_cache = hw::is_same<KV_DTYPE, hw::i8>;

NEREID_DEVICE u32 halves_to_weights(u32 halves) {
  if constexpr (hw::is_same<Weight, hw::f16>) return halves;
  return hw::pack<hw::bf16>(hw::widen(hw::f16{static_cast<hw::u16>(halves)}),
                            hw::widen(hw::f16{static_cast<hw::u16>(halves >> 16)}));
}

/// The two in the low half of `bytes`.
NEREID_DEVICE u32 widen_pair(u32 bytes) {
  if constexpr (!has_integer_cache) return halves_to_weights(hw::e4m3_pair_to_f16(bytes));
  return hw::is_same<Weight, hw::f16> ? hw::i8_pair_to_f16(bytes) : hw::i8_pair_to_bf16(bytes);
}

NEREID_DEVICE void widen_quad(u32* pairs, u32 bytes) {
  if constexpr (!has_integer_cache) hw::e4m3_quad_to_f16(pairs, bytes);
  NEREID_UNROLL
  for (int i = 0; i < 2; ++i)
    pairs[i] = has_integer_cache ? widen_pair(bytes >> 16 * i) : halves_to_weights(pairs[i]);
}

/// Each of 64 threads turns 16 bytes into 32, in every eighth row. `Compact` code is slower, but
/// fits the instruction cache where many warps each run a copy.
template <int Rows, int Columns, bool Compact>
NEREID_DEVICE void widen_tile(const u8* from, u8* to, int thread) {
  using Chunk = hw::Vector<u32, 4>;
  // Of eight lanes, four take the row beside, which puts their stores on the other banks.
  const int own_row = thread / 8 ^ thread / 4 % 2;
  const auto at = [&](int byte) { return hw::swizzled(tile_offset(Rows, own_row, byte)); };
  NEREID_UNROLL
  for (int first = 0; first < Columns; first += line_bytes) {
    const int column = first + thread % 8 * 16;
    if (Columns % line_bytes != 0 && column >= Columns) break;
    const auto* source = reinterpret_cast<const Chunk*>(from + at(column));
    Chunk* targets[2] = {reinterpret_cast<Chunk*>(to + at(2 * column)),
                         reinterpret_cast<Chunk*>(to + at(2 * column + 16))};
    // Loads run two steps ahead, since they queue behind the tensor cores' reads.
    constexpr int steps = Rows / 8;
    constexpr int step_chunks = 8 * line_bytes / sizeof(Chunk);
    constexpr int unrolled = Compact && steps % 4 == 0 ? 4 : steps;
    Chunk bytes[4] = {source[0], source[step_chunks]};
    NEREID_NO_UNROLL
    for (int done = 0; done < steps; done += unrolled) {
      NEREID_UNROLL
      for (int i = 0; i < unrolled; ++i) {
        const int step = done + i;
        if (step + 2 < steps) bytes[(i + 2) % 4] = source[(step + 2) * step_chunks];
        NEREID_UNROLL
        for (int half = 0; half < 2; ++half) {
          Chunk pairs;
          widen_quad(&pairs.at[0], bytes[i % 4].at[2 * half]);
          widen_quad(&pairs.at[2], bytes[i % 4].at[2 * half + 1]);
          targets[half][step * step_chunks] = pairs;
        }
      }
    }
  }
}

}  // namespace nereid::kernel
