// The host twin of hw/thread.cuh, which documents each operation. So it is for all twins.
#pragma once

#include "kernel_templates/hw/host/machine.h"

#define NEREID_DEVICE inline
#define NEREID_UNROLL
#define NEREID_NO_UNROLL
#define NEREID_BOUNDS(threads, blocks)

/// Lets the interpreter call a function as the kernel of this name.
#define NEREID_EXPORT(name, function)                                                            \
  extern "C" [[gnu::visibility("default")]] void name##_entry(nereid::hw::host::Machine* block_, \
                                                              const void* const* arguments_) {   \
    nereid::hw::host::machine = block_;                                                          \
    nereid::hw::host::call(function, arguments_);                                                \
  }

#define NEREID_KERNEL(name, threads, blocks, Params) \
  static void name##_thread(const Params& params);   \
  NEREID_EXPORT(name, name##_thread)                 \
  static void name##_thread([[maybe_unused]] const Params& params)

#define threadIdx (nereid::hw::host::Index{nereid::hw::host::machine->thread, 0, 0})
#define blockDim (nereid::hw::host::Index{nereid::hw::host::machine->threads, 1, 1})
#define blockIdx (nereid::hw::host::Index{nereid::hw::host::machine->block})
#define gridDim (nereid::hw::host::Index{nereid::hw::host::machine->blocks})

extern "C" int printf(const char* format, ...);

namespace nereid::hw {
namespace host {

template <class T>
struct Stored {
  using Type = T;
};
template <class T>
struct Stored<const T&> : Stored<T> {};

template <class... Parameters>
void call(void (*kernel)(Parameters...), const void* const* arguments) {
  // Unlike the arguments of a call, those in braces are evaluated in order.
  struct Call {
    Call(void (*kernel)(Parameters...), Parameters... values) { kernel(values...); }
  };
  Call{kernel, *static_cast<const Stored<Parameters>::Type*>(*arguments++)...};
}

// All the fibers of a block run on one thread of the CPU.
static thread_local Machine* machine = nullptr;

}  // namespace host

using host::Place;

template <class Layout>
Layout& shared_memory() {
  return *reinterpret_cast<Layout*>(host::machine->shared);
}

inline u32 shared_address(const void* pointer) {
  return static_cast<u32>(static_cast<const u8*>(pointer) - host::machine->shared);
}

inline void barrier_sync(int id, int threads, Place place = Place::here()) {
  host::machine->barrier(id, threads, true, place);
}

inline void barrier_arrive(int id, int threads, Place place = Place::here()) {
  host::machine->barrier(id, threads, false, place);
}

/// Out of order and with repeats, as a GPU's may be.
inline u32 multiprocessor_id() { return (blockIdx.x * 6 + 1) % gridDim.x; }

inline void sync_block(Place place = Place::here()) {
  barrier_sync(0, static_cast<int>(blockDim.x), place);
}

inline void sync_block_anywhere(Place place = Place::here()) { sync_block(place); }

inline void sync_cluster(Place place = Place::here()) {
  host::machine->use(host::Feature::clusters, "barrier.cluster", place);
  sync_block(place);
  if (threadIdx.x == 0) host::machine->meet_cluster();
  sync_block(place);
}

inline void leave_cluster(Place place = Place::here()) { sync_cluster(place); }

template <class T>
T& in_block(T& shared, int rank, Place place = Place::here()) {
  host::machine->use(host::Feature::clusters, "mapa", place);
  return *reinterpret_cast<T*>(host::machine->shared_of(rank) + shared_address(&shared));
}

inline void sync_warp(Place place = Place::here()) { host::machine->exchange(0, place); }

inline u32 shuffle_bits(u32 bits, int lane, Place place = Place::here()) {
  return host::machine->exchange(bits, place)[lane & 31];
}

inline u32 shuffle_xor_bits(u32 bits, int mask, Place place = Place::here()) {
  return shuffle_bits(bits, static_cast<int>(threadIdx.x) ^ mask, place);
}

inline u32 ballot(bool vote, Place place = Place::here()) {
  const u32* votes = host::machine->exchange(vote ? 1 : 0, place);
  u32 bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= votes[lane] << lane;
  return bits;
}

inline bool any(bool vote, Place place = Place::here()) { return ballot(vote, place) != 0; }

inline int warp_min(int value, Place place = Place::here()) {
  const u32* values = host::machine->exchange(value, place);
  for (int lane = 0; lane < 32; ++lane) value = min(value, static_cast<int>(values[lane]));
  return value;
}

inline int warp_max(int value, Place place = Place::here()) { return ~warp_min(~value, place); }

inline u32 warp_add(u32 value, Place place = Place::here()) {
  for (int mask = 1; mask < 32; mask *= 2) value += shuffle_xor_bits(value, mask, place);
  return value;
}

inline bool elect_one(Place place = Place::here()) {
  host::machine->use(host::Feature::tma, "elect.sync", place);
  sync_warp(place);
  return threadIdx.x % 32 == 0;
}

inline int count_bits(u32 bits) { return __builtin_popcount(bits); }

// A fiber has no register budget.
template <int Count>
void shrink_registers(Place place = Place::here()) {
  host::machine->use(host::Feature::warpgroups, "setmaxnreg", place);
}

template <int Count>
void grow_registers(Place place = Place::here()) {
  shrink_registers<Count>(place);
}

// One launch ends before the next begins.
inline void release_next_grid() {}
inline void wait_for_prior_grid() {}

}  // namespace nereid::hw
