#pragma once

#include "kernel_templates/hw/thread.cuh"
#include "kernel_templates/paged/params.h"

namespace nereid::kernel {

/// Work that a decode kernel does before it reads any query or key. A block starts it once the
/// prior grid has ended, and finishes it after scheduling.
template <bool WritesTokens>
struct Prologue {
  using Params = PagedParams;

  NEREID_DEVICE explicit Prologue(const Params& /*params*/) {}
  /// It may use a word of shared memory meanwhile.
  NEREID_DEVICE void finish(void* /*shared*/) {}
};

}  // namespace nereid::kernel
