// The tensor memory accelerator and the mbarriers that it reports to. sm_90 and later.
#pragma once

#include "kernel_templates/hw/thread.cuh"

namespace nereid::hw {

/// Lives in shared memory. A phase ends when all arrivals and all expected bytes are in.
struct Mbarrier {
  u64 state;

  /// The block must then sync before anyone uses it.
  NEREID_DEVICE void init(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals)
                 : "memory");
  }

  NEREID_DEVICE void arrive() {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }

  NEREID_DEVICE void arrive_expecting(u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(this)),
                 "r"(bytes)
                 : "memory");
  }

  /// Waits for the end of the phase with this parity. On a new barrier, parity 1 passes at once.
  NEREID_DEVICE void wait(u32 parity) {
    asm volatile(
        "{ .reg .pred ended;\n"
        "retry: mbarrier.try_wait.parity.shared.b64 ended, [%0], %1;\n"
        "@!ended bra retry; }" ::"r"(shared_address(this)),
        "r"(parity)
        : "memory");
  }
};

/// Orders this thread's shared-memory writes before later accesses by TMA or wgmma.
NEREID_DEVICE void fence_async_proxy() {
#if __CUDA_ARCH__ >= 900  // Earlier chips have neither.
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

/// The same for the writes to global memory that this thread has made or seen.
NEREID_DEVICE void fence_global_async_proxy() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async.global;" ::: "memory");
#endif
}

NEREID_DEVICE void prefetch_tensor_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Both name the block's own memory, but on sm_120 the cluster's space makes each copy a call into
// the driver. NVRTC has the block's space from 12.8 on, as it has these chips.
#if __CUDA_ARCH__ >= 1000
#define NEREID_TMA_TARGET ".shared::cta"
#else
#define NEREID_TMA_TARGET ".shared::cluster"
#endif

/// Starts a copy of the box at this index, outermost axis first, and counts its bytes on `barrier`.
NEREID_DEVICE void tma_load(u32 shared, const TensorMap& map, const int (&index)[4],
                            Mbarrier& barrier, Reuse reuse = Reuse::likely) {
  asm volatile("cp.async.bulk.tensor.4d" NEREID_TMA_TARGET
               ".global.mbarrier::complete_tx::bytes.L2::cache_hint"
               " [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(shared),
               "l"(&map), "r"(index[3]), "r"(index[2]), "r"(index[1]), "r"(index[0]),
               "r"(shared_address(&barrier)), "l"(static_cast<u64>(reuse))
               : "memory");
}

/// Asks L2 for the box that `tma_load` would copy.
NEREID_DEVICE void tma_prefetch(const TensorMap& map, const int (&index)[4]) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map),
               "r"(index[3]), "r"(index[2]), "r"(index[1]), "r"(index[0]));
}

}  // namespace nereid::hw
