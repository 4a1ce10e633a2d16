// The cosine and sine by which one pair of one token is rotated.
//
// Constants: POSITION_AXES, TABLES and TABLE_DTYPE.
#pragma once

#include "kernel_templates/hw/math.cuh"
#include "kernel_templates/rope/params.h"

namespace nereid::kernel {

struct Rotation {
  float cos;
  float sin;
};

/// Which of a token's positions a pair follows.
template <u32 Axes>
NEREID_DEVICE u32 axis_of(const Positions& positions, u32 pair) {
  u32 axis = 0;
  u32 first = 0;
  NEREID_UNROLL
  for (u32 next = 1; next < Axes; ++next) {
    first += positions.section_pairs[next - 1];
    const bool is_its_slot = pair % Axes == next && pair / Axes < positions.section_pairs[next];
    if (positions.sections_interleaved ? is_its_slot : pair >= first) axis = next;
  }
  return axis;
}

/// Of the position that a pair of a token follows.
NEREID_DEVICE const u32* position_address(const Positions& positions, u32 batch, u32 token,
                                          u32 pair) {
  return positions.words + batch * positions.batch_stride + token * positions.token_stride +
         axis_of<POSITION_AXES>(positions, pair) * positions.axis_stride;
}

/// The product wraps at whole turns, so the angle is exact at any position.
NEREID_DEVICE Rotation rotation_by_frequency(u64 position, u64 turns_per_position) {
  constexpr float radians_per_unit = 6.283185307179586F / 0x1p32F;
  const auto units = static_cast<i32>(position * turns_per_position >> 32);
  const float radians = static_cast<float>(units) * radians_per_unit;
  return {hw::cos(radians), hw::sin(radians)};
}

/// NaN for a row that the tables do not have.
template <class T>
NEREID_DEVICE Rotation rotation_from_tables(const AngleTables& tables, u32 batch, u64 row,
                                            u32 pair) {
  if (row >= tables.rows) return {not_a_number, not_a_number};
  return {hw::widen(tables.cos.row<T>(batch, row, 0)[pair * tables.cos.element_stride]),
          hw::widen(tables.sin.row<T>(batch, row, 0)[pair * tables.sin.element_stride])};
}

/// By either way, with the magnitude and the direction. With TABLES, `position` is their row and
/// the frequency is not read. Otherwise that is `params.turns_per_position[pair]`, or a copy.
template <int Pairs>
NEREID_DEVICE Rotation rotation_at(const AngleParams<Pairs>& params, u32 batch, u64 position,
                                   u32 pair, const u64& turns_per_position) {
  const Rotation unit =
      TABLES ? rotation_from_tables<TABLE_DTYPE>(params.tables, batch, position, pair)
             : rotation_by_frequency(position, turns_per_position);
  return {unit.cos * params.cos_scale, unit.sin * params.sin_scale};
}

}  // namespace nereid::kernel
