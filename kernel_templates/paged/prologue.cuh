// Stands where a kernel that is built on paged attention does work before any query or key is read.
#pragma once

#include "kernel_templates/hw/thread.cuh"
#include "kernel_templates/paged/params.h"

namespace nereid::kernel {

/// A block makes it once the prior grid has ended, and finishes it after the schedule. The kernel
/// with the tile loop has none.
struct Prologue {
  using Params = PagedParams;

  NEREID_DEVICE explicit Prologue(const Params& /*params*/) {}
  /// It may use a word of shared memory meanwhile.
  NEREID_DEVICE void finish(void* /*shared*/) {}
};

}  // namespace nereid::kernel
