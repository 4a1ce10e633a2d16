#pragma once

#include <cuda.h>

/// A green context's handles, and its stream's, are all the address of one of these.
struct CUctx_st {
  unsigned long long id = 0;  ///< 0 for the primary context.
  int multiprocessors = 0;
  int largest_cluster = 0;
  bool is_destroyed = false;
};

namespace nereid::test {

/// Null if the thread has none.
[[nodiscard]] CUcontext current_context();
[[nodiscard]] int multiprocessors_in_device();

/// A call that breaks a rule of cuda.h ends the process.
void expect(bool holds, const char* rule);
[[nodiscard]] CUresult unless_forked();

}  // namespace nereid::test
