// What NVRTC predefines, so that clang-tidy can read device code without a CUDA toolkit.
#pragma once

#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __grid_constant__ __attribute__((grid_constant))
#define __forceinline__ inline __attribute__((always_inline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))
#define CUDA_VERSION 12000
#define HUGE_VAL __builtin_huge_val()
#define HUGE_VALF __builtin_huge_valf()

#include <limits.h>
#include <stddef.h>

#include <__clang_cuda_builtin_vars.h>
#include <__clang_cuda_libdevice_declares.h>

#include <__clang_cuda_device_functions.h>

#include <__clang_cuda_math.h>

__device__ size_t __cvta_generic_to_shared(const void* pointer);
__device__ unsigned __ballot_sync(unsigned lanes, int vote);
__device__ int __any_sync(unsigned lanes, int vote);
__device__ int __all_sync(unsigned lanes, int vote);
__device__ unsigned atomicInc(unsigned* address, unsigned value);
__device__ unsigned atomicAdd(unsigned* address, unsigned value);
template <class T>
__device__ T __reduce_min_sync(unsigned lanes, T value);
template <class T>
__device__ T __reduce_max_sync(unsigned lanes, T value);
template <class T>
__device__ T __reduce_add_sync(unsigned lanes, T value);
template <class T>
__device__ T __shfl_sync(unsigned lanes, T value, int lane);
template <class T>
__device__ T __shfl_xor_sync(unsigned lanes, T value, int mask);

// As --device-as-default-execution-space.
#pragma clang force_cuda_host_device begin
