// The host twin of hw/memory.cuh.
#pragma once

#include "kernel_templates/hw/host/thread.cuh"

namespace nereid::hw {

inline u32 count_arrival(u32* counter) { return __atomic_fetch_add(counter, 1, __ATOMIC_ACQ_REL); }

inline u32 take_ticket(u32* counter, u32 count = 1) {
  return __atomic_fetch_add(counter, count, __ATOMIC_RELAXED);
}

inline u32 take_ticket_of(u32* counter, u32 total) {
  const u32 ticket = take_ticket(counter);
  if (ticket == total - 1) __atomic_store_n(counter, 0, __ATOMIC_RELAXED);
  return ticket;
}

inline void add_to_count(u32* counter, u32 amount) {
  __atomic_fetch_add(counter, amount, __ATOMIC_RELEASE);
}

inline u32 read_count(const u32* counter) { return __atomic_load_n(counter, __ATOMIC_ACQUIRE); }

inline void prefetch_to_l2(const void* /*address*/) {}

inline void prefetch_to_l1(const void* /*address*/) {}

template <Reuse Policy = Reuse::likely>
void copy_async(u32 shared, const void* global, bool valid) {
  host::machine->copy_async(shared, valid ? global : nullptr);
}

template <class T>
T as_base(T address) {
  return address;
}

inline void commit_copies() { host::machine->commit_copies(); }

template <int Pending>
void wait_for_copies() {
  host::machine->wait_for_copies(Pending);
}

}  // namespace nereid::hw
