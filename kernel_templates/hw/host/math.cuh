// The host twin of hw/math.cuh.
#pragma once

#include "kernel_templates/hw/host/float16.h"
#include "kernel_templates/hw/host/thread.cuh"

// NVRTC has these built in.
extern "C" {
float expf(float) noexcept;
float logf(float) noexcept;
float powf(float, float) noexcept;
float sqrtf(float) noexcept;
float tanhf(float) noexcept;
float sinf(float) noexcept;
float cosf(float) noexcept;
float fabsf(float) noexcept;
float floorf(float) noexcept;
}

namespace nereid::hw {

using host::bits_of;
using host::float_from_bits;
using host::narrow;

// As on the device, e4m3's comes only with bytes.cuh.
inline float widen(f32 value) { return host::widen(value); }
inline float widen(bf16 value) { return host::widen(value); }
inline float widen(f16 value) { return host::widen(value); }

template <class T>
u32 pack(float first, float second) {
  return u32{narrow<T>(second).bits} << 16 | narrow<T>(first).bits;
}

template <class T>
void unpack(u32 pair, float& first, float& second) {
  first = widen(T{static_cast<u16>(pair)});
  second = widen(T{static_cast<u16>(pair >> 16)});
}

inline u32 pack_finite_bf16(float first, float second) {
  const auto finite = [](float value) {
    constexpr float most = 0x1.fep127F;
    return __builtin_fabsf(value) > most ? __builtin_copysignf(most, value) : value;
  };
  return pack<bf16>(finite(first), finite(second));
}

inline float rough_tanh(float value) { return tanhf(value); }

inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }

inline void rotate(float& x, float& y, float cos, float sin) {
  const float x_sin = x * sin;
  x = fma(x, cos, -y * sin);
  y = fma(y, cos, x_sin);
}

inline float fmax(float a, float b) { return a < b || __builtin_isnan(a) ? b : a; }
inline float floor(float value) { return __builtin_floorf(value); }

inline float fabs(float value) { return __builtin_fabsf(value); }

namespace host {
inline float flushed(float value) { return fabs(value) < 0x1p-126F ? value * 0 : value; }
}  // namespace host

inline float exp2(float value) { return host::flushed(__builtin_exp2f(value)); }
inline float log2(float value) { return __builtin_log2f(host::flushed(value)); }
inline float reciprocal(float value) { return host::flushed(1 / host::flushed(value)); }
inline float rsqrt(float value) { return 1 / __builtin_sqrtf(host::flushed(value)); }
inline float sin(float value) { return __builtin_sinf(value); }
inline float cos(float value) { return __builtin_cosf(value); }

}  // namespace nereid::hw
