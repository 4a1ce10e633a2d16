#pragma once

#include "nereid/jit_kernel.hpp"

namespace nereid {

/// Paged attention over a `CacheBatch`, which may write the new tokens first. Its key is that of
/// paged attention, with the `TokenConstants` and WHOLE_ROWS (there is no block table).
[[nodiscard]] const JitKernel& cache_step_kernel();
/// Writes the new tokens alone.
[[nodiscard]] const JitKernel& cache_append_kernel();

}  // namespace nereid
