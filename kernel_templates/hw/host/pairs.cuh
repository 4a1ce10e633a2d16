// The host twin of hw/pairs.cuh.
#pragma once

#include "kernel_templates/hw/host/math.cuh"

namespace nereid::hw {

inline u32 mask_and_set(u32 bits, u32 mask, u32 set) { return (bits & mask) | set; }

namespace host {
template <class T, class Operation>
u32 on_pairs(u32 a, u32 b, Operation operation) {
  float left[2];
  float right[2];
  unpack<T>(a, left[0], left[1]);
  unpack<T>(b, right[0], right[1]);
  return pack<T>(operation(left[0], right[0]), operation(left[1], right[1]));
}
}  // namespace host

template <class T>
u32 subtract_pairs(u32 a, u32 b) {
  return host::on_pairs<T>(a, b, [](float left, float right) { return left - right; });
}

template <class T>
u32 multiply_pairs(u32 a, u32 b) {
  return host::on_pairs<T>(a, b, [](float left, float right) { return left * right; });
}

}  // namespace nereid::hw
