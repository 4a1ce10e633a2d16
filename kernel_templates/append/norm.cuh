// The RMS norm of a head.
//
// Constants: HEAD_DIM and VECTOR (elements per access).
#pragma once

#include "kernel_templates/append/params.h"
#include "kernel_templates/common/warp.cuh"
#include "kernel_templates/rope/rotation.cuh"

namespace nereid::kernel {

template <class T>
NEREID_DEVICE float weight_at(const NormWeights& weights, u32 column) {
  const i64 at = column * weights.stride;
  return weights.is_f32 ? static_cast<const float*>(weights.data)[at]
                        : hw::widen(static_cast<const T*>(weights.data)[at]);
}

/// `rsqrt(mean(x^2) + eps)`, for one head in each quad of a whole warp. The order of the sum does
/// not depend on VECTOR, so neither do the bits.
template <class T>
NEREID_DEVICE float inverse_rms(const T* head, i64 element_stride, float eps) {
  constexpr u32 run = 8;  // The quad's lanes take these in rotation.
  const auto* parts = reinterpret_cast<const Elements<T, VECTOR>*>(head);
  float sum = 0;
  NEREID_UNROLL
  for (u32 first = 0; first < HEAD_DIM; first += 4 * run) {
    NEREID_UNROLL
    for (u32 within = 0; within < run; within += VECTOR) {
      const u32 column = first + lane_index() % 4 * run + within;
      if (column >= HEAD_DIM) continue;
      const auto part = parts[column / VECTOR * (VECTOR == 1 ? element_stride : 1)];
      NEREID_UNROLL
      for (u32 i = 0; i < VECTOR; ++i) sum = hw::fma(part.get(i), part.get(i), sum);
    }
  }
  return hw::rsqrt(hw::fma(quad_sum(sum), 1.0F / HEAD_DIM, eps));
}

/// Rounds once, after both products.
template <class T, int Width>
NEREID_DEVICE void normalise(Elements<T, Width>& part, float inverse,
                             const hw::Vector<float, Width> weights) {
  const auto normed = [&](u32 i) { return part.get(i) * inverse * weights.at[i]; };
  if constexpr (Width == 1 || sizeof(T) == 4) {
    NEREID_UNROLL
    for (u32 i = 0; i < Width; ++i) part.values.at[i] = hw::narrow<T>(normed(i));
  } else {
    NEREID_UNROLL
    for (u32 i = 0; i < Width; i += 2) part.words.at[i / 2] = hw::pack<T>(normed(i), normed(i + 1));
  }
}

}  // namespace nereid::kernel
