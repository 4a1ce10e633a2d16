// Turns e4m3 or i8 values into f16 or bf16 operands, which is exact.
#pragma once

#include "kernel_templates/common/tile.h"
#include "kernel_templates/hw/bytes.cuh"

namespace nereid::kernel {

template <class To>
NEREID_DEVICE u32 from_f16_pair(u32 halves) {
  if constexpr (hw::is_same<To, hw::f16>) return halves;
  return hw::pack<hw::bf16>(hw::widen(hw::f16{static_cast<hw::u16>(halves)}),
                            hw::widen(hw::f16{static_cast<hw::u16>(halves >> 16)}));
}

/// The two in the low half of `bytes`.
template <class From, class To>
NEREID_DEVICE u32 dequantise_pair(u32 bytes) {
  if constexpr (!hw::is_same<From, hw::i8>) return from_f16_pair<To>(hw::e4m3_pair_to_f16(bytes));
  return hw::is_same<To, hw::f16> ? hw::i8_pair_to_f16(bytes) : hw::i8_pair_to_bf16(bytes);
}

template <class From, class To>
NEREID_DEVICE void dequantise_quad(u32* pairs, u32 bytes) {
  constexpr bool is_integer = hw::is_same<From, hw::i8>;
  if constexpr (!is_integer) hw::e4m3_quad_to_f16(pairs, bytes);
  NEREID_UNROLL
  for (int i = 0; i < 2; ++i)
    pairs[i] =
        is_integer ? dequantise_pair<From, To>(bytes >> 16 * i) : from_f16_pair<To>(pairs[i]);
}

/// Each of 64 threads turns 16 bytes into 32, in every eighth row. `Compact` code is slower, but
/// fits the instruction cache where many warps each run a copy.
template <class From, class To, int Rows, int Columns, bool Compact>
NEREID_DEVICE void dequantise_tile(const u8* from, u8* to, int thread) {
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
          dequantise_quad<From, To>(&pairs.at[0], bytes[i % 4].at[2 * half]);
          dequantise_quad<From, To>(&pairs.at[2], bytes[i % 4].at[2 * half + 1]);
          targets[half][step * step_chunks] = pairs;
        }
      }
    }
  }
}

}  // namespace nereid::kernel
