// The host twin of hw/cuda.cuh: the commonest of CUDA's own names.
#pragma once

#include "kernel_templates/hw/host/bytes.cuh"
#include "kernel_templates/hw/host/thread.cuh"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the names are CUDA's.
#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ thread_local  // A block has one thread of the CPU to itself.

constexpr int warpSize = 32;

using nereid::hw::max;
using nereid::hw::min;

extern "C" {
float fmaxf(float, float) noexcept;
float fminf(float, float) noexcept;
float fmaf(float, float, float) noexcept;
}

inline float rsqrtf(float value) { return 1 / sqrtf(value); }

inline void __syncthreads(nereid::hw::Place place = nereid::hw::Place::here()) {
  nereid::hw::sync_block(place);
}

// The masks are not read: the interpreter reports a warp whose lanes do not all take part.

inline void __syncwarp(unsigned /*mask*/ = ~0U) { nereid::hw::sync_warp(); }

template <class T>
T __shfl_sync(unsigned /*mask*/, T value, int lane) {
  return __builtin_bit_cast(T, nereid::hw::shuffle_bits(__builtin_bit_cast(unsigned, value), lane));
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lane_mask) {
  return __shfl_sync(mask, value, static_cast<int>(threadIdx.x) ^ lane_mask);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, int distance) {
  const int lane = static_cast<int>(threadIdx.x) % warpSize;
  return __shfl_sync(mask, value, lane + distance < warpSize ? lane + distance : lane);
}

template <class T, class Amount>
T atomicAdd(T* address, Amount amount) {
  T seen{};
  T sum{};
  do {
    sum = seen + static_cast<T>(amount);
  } while (
      !__atomic_compare_exchange(address, &seen, &sum, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
  return seen;
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
