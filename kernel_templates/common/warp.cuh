// Exchanges between the lanes of a warp.
#pragma once

#include "kernel_templates/common/rows.h"
#include "kernel_templates/hw/math.cuh"

namespace nereid::kernel {

constexpr int warp_size = 32;

NEREID_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % warp_size); }

NEREID_DEVICE int from_lane(int value, int lane) {
  return static_cast<int>(hw::shuffle_bits(value, lane));
}

NEREID_DEVICE u32 from_lane(u32 value, int lane) { return hw::shuffle_bits(value, lane); }

template <class T>
NEREID_DEVICE T* from_lane(T* pointer, int lane) {
  const auto bits = reinterpret_cast<u64>(pointer);
  const u64 high = from_lane(static_cast<u32>(bits >> 32), lane);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): lanes can only trade integers.
  return reinterpret_cast<T*>(high << 32 | from_lane(static_cast<u32>(bits), lane));
}

/// Tells the compiler that all lanes hold the same value, so that it can use uniform registers.
NEREID_DEVICE int uniform(int value) { return from_lane(value, 0); }

NEREID_DEVICE int warp_index() { return uniform(static_cast<int>(threadIdx.x / warp_size)); }

NEREID_DEVICE int lowest_bit(u32 bits) { return hw::count_bits((bits - 1) & ~bits); }

/// The sum over this lane and all below it.
NEREID_DEVICE u32 running_sum(u32 value) {
  NEREID_UNROLL
  for (int distance = 1; distance < warp_size; distance *= 2) {
    const u32 below = from_lane(value, lane_index() - distance);
    if (lane_index() >= distance) value += below;
  }
  return value;
}

// A quad is four neighbouring lanes, which between them hold a row of an accumulator.

NEREID_DEVICE float from_neighbour(float value, int mask) {
  return hw::float_from_bits(hw::shuffle_xor_bits(hw::bits_of(value), mask));
}

NEREID_DEVICE float quad_max(float value) {
  value = hw::fmax(value, from_neighbour(value, 1));
  return hw::fmax(value, from_neighbour(value, 2));
}

NEREID_DEVICE float quad_sum(float value) {
  value += from_neighbour(value, 1);
  return value + from_neighbour(value, 2);
}

NEREID_DEVICE float warp_sum(float value) {
  NEREID_UNROLL
  for (int mask = 1; mask < warp_size; mask *= 2) value += from_neighbour(value, mask);
  return value;
}

/// Word j of lane i becomes word i of lane j.
NEREID_DEVICE void quad_transpose(hw::Vector<u32, 4>& words) {
  NEREID_UNROLL
  for (int bit = 1; bit <= 2; ++bit) {
    const bool upper = (lane_index() & bit) != 0;
    NEREID_UNROLL
    for (int word = 0; word < 4; ++word) {
      if ((word & bit) != 0) continue;
      const u32 low = words.at[word];
      const u32 high = words.at[word | bit];
      const u32 received = hw::shuffle_xor_bits(upper ? low : high, bit);
      words.at[word] = upper ? received : low;
      words.at[word | bit] = upper ? high : received;
    }
  }
}

}  // namespace nereid::kernel
