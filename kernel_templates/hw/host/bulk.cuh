// The host twin of hw/bulk.cuh.
#pragma once

#include "kernel_templates/hw/host/tma.cuh"

namespace nereid::hw {

inline void bulk_load(u32 shared, const void* global, u32 bytes, Mbarrier& barrier,
                      Reuse /*reuse*/ = Reuse::likely, Place place = Place::here()) {
  host::machine->use(host::Feature::tma, "cp.async.bulk", place);
  host::machine->bulk_load(shared, global, bytes, shared_address(&barrier));
}

}  // namespace nereid::hw
