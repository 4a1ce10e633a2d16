// The host twin of hw/bytes.cuh.
#pragma once

#include "kernel_templates/hw/host/math.cuh"

namespace nereid::hw {

template <class T>
u16 pack_bytes(float first, float second) {
  const auto byte = [](float value) -> u32 {
    if (is_same<T, e4m3>) return e4m3_bits(value);
    if (__builtin_isnan(value)) return 0;
    return static_cast<int>(__builtin_rintf(min(max(value, -128.0F), 127.0F))) & 0xff;
  };
  return static_cast<u16>(byte(second) << 8 | byte(first));
}

inline u32 permute_bytes(u32 low, u32 high, u32 selector) {
  const u64 bytes = u64{high} << 32 | low;
  u32 result = 0;
  for (int i = 0; i < 4; ++i) {
    result |= static_cast<u32>(bytes >> (selector >> 4 * i & 7) * 8 & 0xff) << 8 * i;
  }
  return result;
}

inline float widen(e4m3 value) { return host::widen(value); }

inline u32 e4m3_pair_to_f16(u32 bytes) {
  if (host::machine->capability < 89) {
    float first = 0;
    float second = 0;
    unpack<f16>(e4m3_pair_as_small_f16(permute_bytes(bytes, 0, 0x1404)), first, second);
    return pack<f16>(256 * first, 256 * second);
  }
  return pack<f16>(widen(e4m3{static_cast<u8>(bytes)}), widen(e4m3{static_cast<u8>(bytes >> 8)}));
}

inline void e4m3_quad_to_f16(u32* pairs, u32 bytes) {
  pairs[0] = e4m3_pair_to_f16(bytes);
  pairs[1] = e4m3_pair_to_f16(bytes >> 16);
}

inline u32 i8_pair_to_bf16(u32 bytes) {
  return pack<bf16>(static_cast<i8>(bytes), static_cast<i8>(bytes >> 8));
}

inline u32 i8_pair_to_f16(u32 bytes) {
  return pack<f16>(static_cast<i8>(bytes), static_cast<i8>(bytes >> 8));
}

}  // namespace nereid::hw
