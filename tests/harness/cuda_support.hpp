// Streams and contexts, as an engine would make them.
#pragma once

#include <memory>

#include "jit/driver.hpp"
#include "support/shared_library.hpp"
#include "tests/harness/support.hpp"

namespace nereid::test {

using jit::check;
using jit::driver;

inline CUcontext current_context() {
  CUcontext context = nullptr;
  check(driver().cuCtxGetCurrent(&context), "find the current context");
  return context;
}

inline std::shared_ptr<CUstream_st> new_stream(CUcontext context) {
  const jit::ContextScope scope(context);
  CUstream stream = nullptr;
  check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
  return {stream, driver().cuStreamDestroy};
}

/// It is not current in any thread.
inline std::shared_ptr<CUctx_st> new_context() {
  CUresult (*create)(CUcontext*, unsigned, CUdevice) = nullptr;
  CUresult (*destroy)(CUcontext) = nullptr;
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  REQUIRE(find_symbol(library, "cuCtxCreate_v2", create));
  REQUIRE(find_symbol(library, "cuCtxDestroy_v2", destroy));
  CUdevice device = 0;
  check(driver().cuDeviceGet(&device, 0), "find device 0");
  CUcontext context = nullptr;
  check(create(&context, 0, device), "create a context");
  check(driver().cuCtxPopCurrent(&context), "pop a context");
  return {context, destroy};
}

}  // namespace nereid::test
