// Each function of the driver that the other files leave out succeeds, and does nothing.
#include "jit/driver.hpp"

#define NEREID_TEXT(name) #name
#define NEREID_STUB(name)                                      \
  [[gnu::weak]] CUresult stub_##name() asm(NEREID_TEXT(name)); \
  CUresult stub_##name() { return CUDA_SUCCESS; }
NEREID_DRIVER_FUNCTIONS(NEREID_STUB)  // NOLINT(misc-use-internal-linkage): dlsym finds them.
