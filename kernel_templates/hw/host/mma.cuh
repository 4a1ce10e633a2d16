// The host twin of hw/mma.cuh.
#pragma once

#include "kernel_templates/hw/host/thread.cuh"

namespace nereid::hw {

inline void load_matrices(u32* matrices, u32 row_address, Place place = Place::here()) {
  host::machine->load_matrices(matrices, row_address, false, place);
}

inline void load_matrices_transposed(u32* matrices, u32 row_address, Place place = Place::here()) {
  host::machine->load_matrices(matrices, row_address, true, place);
}

template <class T>
void mma(float* d, const u32* a, const u32* b, Place place = Place::here()) {
  host::machine->mma(d, a, b, host::format_of<T>(), place);
}

}  // namespace nereid::hw
