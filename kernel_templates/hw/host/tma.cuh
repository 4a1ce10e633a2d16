// The host twin of hw/tma.cuh.
#pragma once

#include "kernel_templates/hw/host/thread.cuh"

namespace nereid::hw {

struct Mbarrier {
  u64 state;

  void init(int arrivals) { host::machine->mbarrier_init(shared_address(this), arrivals); }
  void arrive() { host::machine->mbarrier_arrive(shared_address(this), 0); }
  void arrive_expecting(u32 bytes, Place place = Place::here()) {
    host::machine->use(host::Feature::tma, "mbarrier.arrive.expect_tx", place);
    host::machine->mbarrier_arrive(shared_address(this), bytes);
  }
  void wait(u32 parity, Place place = Place::here()) {
    host::machine->use(host::Feature::tma, "mbarrier.try_wait", place);
    host::machine->mbarrier_wait(shared_address(this), parity, place);
  }
};

inline void fence_async_proxy() {}
inline void fence_global_async_proxy() {}

inline void prefetch_tensor_map(const TensorMap& /*map*/, Place place = Place::here()) {
  host::machine->use(host::Feature::tma, "prefetch.tensormap", place);
}

inline void tma_load(u32 shared, const TensorMap& map, const int (&index)[4], Mbarrier& barrier,
                     Reuse /*reuse*/ = Reuse::likely, Place place = Place::here()) {
  host::machine->use(host::Feature::tma, "cp.async.bulk.tensor", place);
  host::machine->tma_load(shared, map, index, shared_address(&barrier));
}

inline void tma_prefetch(const TensorMap& /*map*/, const int (& /*index*/)[4],
                         Place place = Place::here()) {
  host::machine->use(host::Feature::tma, "cp.async.bulk.prefetch.tensor", place);
}

}  // namespace nereid::hw
