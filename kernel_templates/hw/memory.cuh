// Global memory: hand-overs between blocks, and per-thread asynchronous copies.
#pragma once

#include "kernel_templates/hw/thread.cuh"

namespace nereid::hw {

/// Adds 1 and returns the old count. After a block barrier, it publishes the block's writes to
/// those who count later, and makes visible the writes of those who counted before.
NEREID_DEVICE u32 count_arrival(u32* counter) {
  u32 before;
  asm volatile("atom.add.acq_rel.gpu.global.u32 %0, [%1], 1;"
               : "=r"(before)
               : "l"(counter)
               : "memory");
  return before;
}

/// The same, but it orders nothing.
NEREID_DEVICE u32 take_ticket(u32* counter, u32 count = 1) { return atomicAdd(counter, count); }

/// The same, for a counter that is 0 again once it has given `total` tickets.
NEREID_DEVICE u32 take_ticket_of(u32* counter, u32 total) { return atomicInc(counter, total - 1); }

/// After a block barrier, publishes the block's writes to those who then `read_count`.
NEREID_DEVICE void add_to_count(u32* counter, u32 amount) {
  asm volatile("red.add.release.gpu.global.u32 [%0], %1;" ::"l"(counter), "r"(amount) : "memory");
}

NEREID_DEVICE u32 read_count(const u32* counter) {
  u32 count;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(count) : "l"(counter) : "memory");
  return count;
}

/// A hint. It reads no value, so it is safe before `wait_for_prior_grid`.
NEREID_DEVICE void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/// This one is not, since L1 would keep a stale value.
NEREID_DEVICE void prefetch_to_l1(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

/// Gives the address back, but hides how it was made. Constants that are added to it then go into
/// the instructions that use it, and the compiler cannot work out each sum afresh.
NEREID_DEVICE u32 as_base(u32 address) {
  asm("" : "+r"(address));
  return address;
}

template <class T>
NEREID_DEVICE const T* as_base(const T* address) {
  asm("" : "+l"(address));
  return address;
}

/// Starts a copy of 16 bytes to shared memory. If not `valid`, it reads nothing and writes zeros.
///
/// For `Reuse::none`, `shared` must be a swizzled address plus a constant. On sm_90, ptxas turns a
/// sum with a uniform register into an illegal instruction.
template <Reuse Policy = Reuse::likely>
NEREID_DEVICE void copy_async(u32 shared, const void* global, bool valid) {
  if constexpr (Policy == Reuse::likely) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared), "l"(global),
                 "r"(valid ? 16 : 0)
                 : "memory");
  } else {
    asm volatile(
        "{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;\n"
        "cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, policy; }" ::"r"(shared),
        "l"(global), "r"(valid ? 16 : 0)
        : "memory");
  }
}

/// Closes a group of this thread's copies.
NEREID_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits for all of this thread's groups but the newest `Pending`.
template <int Pending>
NEREID_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

}  // namespace nereid::hw
