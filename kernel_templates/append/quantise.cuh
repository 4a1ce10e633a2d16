#pragma once

#include "kernel_templates/hw/bytes.cuh"
#include "kernel_templates/rope/rotation.cuh"

namespace nereid::kernel {

/// Divides many values by one scale, without the branch that each `/` would bring.
class Divider {
 public:
  /// A head of zeros is calibrated to a scale of 0, and must not become NaN.
  explicit NEREID_DEVICE Divider(float scale)
      : scale_(scale), inverse_(hw::fabs(scale) < 0x1p-126F ? 0 : 1 / scale) {}

  /// The remainder restores the last bit, which decides ties. What saturates has no use for it.
  [[nodiscard]] NEREID_DEVICE float operator()(float value) const {
    const float rough = value * inverse_;
    const float refined = hw::fma(hw::fma(-rough, scale_, value), inverse_, rough);
    return hw::fabs(rough) < 512 ? refined : rough;
  }

 private:
  float scale_;
  float inverse_;
};

/// The 8-bit values that come nearest when they are multiplied by `scale`.
template <class Target, class T, int Width>
NEREID_DEVICE Elements<Target, Width> quantise(const Elements<T, Width>& wide, float scale) {
  const Divider divide(scale);
  Elements<Target, Width> narrow;
  if constexpr (Width == 1) {
    const auto byte = static_cast<u8>(hw::pack_bytes<Target>(divide(wide.get(0)), 0));
    narrow.values.at[0] = __builtin_bit_cast(Target, byte);
  } else {
    const auto pair = [&](u32 first) -> u32 {
      return hw::pack_bytes<Target>(divide(wide.get(first)), divide(wide.get(first + 1)));
    };
    NEREID_UNROLL
    for (u32 i = 0; i < Width; i += 4) narrow.words.at[i / 4] = pair(i + 2) << 16 | pair(i);
  }
  return narrow;
}

/// e4m3 has a NaN, but i8 would store 0 for one.
template <class Target, class T, int Width>
NEREID_DEVICE bool loses_nan(const Elements<T, Width>& wide, float scale) {
  if constexpr (!hw::is_same<Target, hw::i8>) return false;
  const auto is_nan = [](float value) { return !(hw::fabs(value) >= 0); };
  bool found = is_nan(scale);
  NEREID_UNROLL
  for (u32 i = 0; i < Width; ++i) found |= is_nan(wide.get(i));
  return found;
}

}  // namespace nereid::kernel
