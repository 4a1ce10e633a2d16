// The host twin of hw/wgmma.cuh.
#pragma once

#include "kernel_templates/hw/host/thread.cuh"

namespace nereid::hw {

// A product with no fence before it is an error on any chip.
inline void wgmma_fence(Place place = Place::here()) {
  host::machine->use(host::Feature::warpgroups, "wgmma", place);
  host::machine->wgmma_fence();
}

inline void wgmma_commit(Place place = Place::here()) {
  host::machine->use(host::Feature::warpgroups, "wgmma", place);
  host::machine->wgmma_commit();
}

template <int Pending>
void wgmma_wait(Place place = Place::here()) {
  host::machine->use(host::Feature::warpgroups, "wgmma", place);
  host::machine->wgmma_wait(Pending, place);
}

template <class T, int N>
void pin(T (& /*registers*/)[N]) {}

template <class T, Major B, int Count>
void wgmma(float (&d)[Count], MatrixDescriptor a, MatrixDescriptor b, bool accumulate) {
  host::machine->wgmma({d, nullptr, a, b, 2 * Count, B, host::format_of<T>(), accumulate});
}

template <class T, Major B, int Count>
void wgmma(float (&d)[Count], const u32* a, MatrixDescriptor b, bool accumulate) {
  host::machine->wgmma({d, a, {}, b, 2 * Count, B, host::format_of<T>(), accumulate});
}

}  // namespace nereid::hw
