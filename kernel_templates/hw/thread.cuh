// Threads, warps, blocks and grids.
#pragma once

#include "kernel_templates/hw/types.h"

#define NEREID_DEVICE __device__ __forceinline__
#define NEREID_UNROLL _Pragma("unroll")
#define NEREID_NO_UNROLL _Pragma("unroll 1")

// Launch bounds would override a config's maxnreg, so the JIT then folds them into that limit.
#ifdef NEREID_HAS_REGISTER_LIMIT
#define NEREID_BOUNDS(threads, blocks)
#else
#define NEREID_BOUNDS(threads, blocks) __launch_bounds__(threads, blocks)
#endif

/// Begins a kernel, which takes one struct named `params`. The second argument is the block size,
/// and the third how many blocks must fit one multiprocessor.
#define NEREID_KERNEL(name, threads, blocks, Params)        \
  extern "C" __global__ void NEREID_BOUNDS(threads, blocks) \
      name(const __grid_constant__ Params params)

namespace nereid::hw {

extern __shared__ __align__(1024) u8 dynamic_shared[];

/// The block's shared memory, aligned to 1024 bytes.
template <class Layout>
NEREID_DEVICE Layout& shared_memory() {
  return *reinterpret_cast<Layout*>(dynamic_shared);
}

NEREID_DEVICE u32 shared_address(const void* pointer) {
  return static_cast<u32>(__cvta_generic_to_shared(pointer));
}

/// Where the block runs. It is only a hint, since a block may be moved.
NEREID_DEVICE u32 multiprocessor_id() {
  u32 id;
  asm("mov.u32 %0, %%smid;" : "=r"(id));
  return id;
}

NEREID_DEVICE void sync_block() { asm volatile("bar.sync 0;" ::: "memory"); }

/// The same, for warps that may come to it from different code.
NEREID_DEVICE void sync_block_anywhere() { asm volatile("barrier.sync 0;" ::: "memory"); }

/// Waits until `threads` threads have synced or arrived on barrier `id`, from 1 to 15.
NEREID_DEVICE void barrier_sync(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

NEREID_DEVICE void barrier_arrive(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

/// Waits for all threads of the cluster, and makes their writes visible. sm_90.
NEREID_DEVICE void sync_cluster() {
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

/// Waits likewise, but orders no memory. It keeps a block alive while others read from it. sm_90.
NEREID_DEVICE void leave_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::
                   : "memory");
}

/// The same place in the shared memory of a block of the cluster, which must not have ended. sm_90.
template <class T>
NEREID_DEVICE T& in_block(T& shared, int rank) {
  T* other;
  asm("mapa.u64 %0, %1, %2;" : "=l"(other) : "l"(&shared), "r"(rank));
  return *other;
}

// All 32 lanes take part in the warp operations.

NEREID_DEVICE void sync_warp() { asm volatile("bar.warp.sync -1;" ::: "memory"); }

NEREID_DEVICE u32 shuffle_bits(u32 bits, int lane) { return __shfl_sync(~0U, bits, lane); }

NEREID_DEVICE u32 shuffle_xor_bits(u32 bits, int mask) { return __shfl_xor_sync(~0U, bits, mask); }

NEREID_DEVICE u32 ballot(bool vote) { return __ballot_sync(~0U, vote); }

NEREID_DEVICE bool any(bool vote) { return __any_sync(~0U, vote) != 0; }

NEREID_DEVICE int warp_min(int value) { return __reduce_min_sync(~0U, value); }

NEREID_DEVICE int warp_max(int value) { return __reduce_max_sync(~0U, value); }

NEREID_DEVICE u32 warp_add(u32 value) { return __reduce_add_sync(~0U, value); }

/// True in one lane. The compiler knows that, so it issues TMA from there without a loop. sm_90.
NEREID_DEVICE bool elect_one() {
  u32 elected;
  asm volatile("{ .reg .pred one; elect.sync _|one, -1; selp.u32 %0, 1, 0, one; }" : "=r"(elected));
  return elected != 0;
}

NEREID_DEVICE int count_bits(u32 bits) { return __popc(bits); }

/// Hands registers back to the block. A whole warpgroup calls it. sm_90a.
template <int Count>
NEREID_DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count>
NEREID_DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

/// Lets the next kernel of the stream start, up to its own `wait_for_prior_grid`.
NEREID_DEVICE void release_next_grid() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// A kernel that starts early may touch global memory only after this.
NEREID_DEVICE void wait_for_prior_grid() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

}  // namespace nereid::hw
