// The CUDA driver, opened at run time so that the library also works on a machine without one.
#pragma once

#include <cuda.h>
#include <sys/types.h>

#include <string>
#include <string_view>

// Its renamed form, of the same type, is missing from drivers before CUDA 12.8.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float*, CUevent, CUevent);

namespace nereid::jit {

// cuda.h renames some of these to their versioned symbols, so each name, its type and the symbol
// that is looked up always belong to the same version of the API.
// clang-format off
#define NEREID_DRIVER_FUNCTIONS(X) \
  X(cuInit) X(cuDriverGetVersion) X(cuGetErrorName) X(cuGetErrorString) X(cuDeviceGet) \
  X(cuDeviceGetName) X(cuDeviceGetAttribute) X(cuDevicePrimaryCtxRetain) X(cuCtxGetCurrent) \
  X(cuCtxPushCurrent) X(cuCtxPopCurrent) X(cuCtxGetDevice) X(cuCtxGetId) X(cuStreamGetCtx) \
  X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize) X(cuStreamIsCapturing) \
  X(cuStreamBeginCapture) X(cuStreamEndCapture) X(cuGraphInstantiateWithFlags) \
  X(cuGraphLaunch) X(cuGraphDestroy) X(cuGraphExecDestroy) X(cuEventCreate) X(cuEventRecord) \
  X(cuEventSynchronize) X(cuEventElapsedTime) X(cuEventDestroy) X(cuLibraryLoadData) \
  X(cuLibraryUnload) X(cuLibraryGetKernel) X(cuKernelGetFunction) X(cuFuncSetAttribute) \
  X(cuLaunchKernelEx) X(cuTensorMapEncodeTiled) X(cuMemAlloc) X(cuMemFree) X(cuMemHostAlloc) \
  X(cuMemFreeHost) X(cuMemcpyAsync) X(cuMemsetD8Async) X(cuStreamGetId) \
  X(cuPointerGetAttribute) X(cuThreadExchangeStreamCaptureMode) X(cuCtxGetExecAffinity) \
  X(cuOccupancyMaxPotentialClusterSize) X(cuOccupancyMaxActiveClusters)
// clang-format on

struct Driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is being declared.
#define NEREID_DECLARE(name) decltype(::name)* name = nullptr;
  NEREID_DRIVER_FUNCTIONS(NEREID_DECLARE)
#undef NEREID_DECLARE
  void* library = nullptr;
  int version = 0;    ///< 13000 for CUDA 13.0.
  pid_t process = 0;  ///< That opened it.
};

/// "CUDA 13.0" for 13000.
[[nodiscard]] std::string cuda_name(int version);

/// Throws `ErrorCode::no_device` if there is no driver or no GPU.
[[nodiscard]] Driver open_driver();

/// It is opened at its first use.
[[nodiscard]] inline const Driver& driver() {
  // NOLINTNEXTLINE(misc-const-correctness): tools/call_cost intercepts launches.
  static Driver cuda = open_driver();
  return cuda;
}

[[noreturn]] void fail_in_driver(CUresult result, std::string_view action);

inline void check(CUresult result, std::string_view action) {
  if (result != CUDA_SUCCESS) [[unlikely]]
    fail_in_driver(result, action);
}

/// The context that the CUDA runtime uses on a device.
[[nodiscard]] CUcontext primary_context(int ordinal);

/// CUDA 12's `cuStreamGetCtx` refuses a green context's own streams. Throws for any other stream.
[[nodiscard]] CUcontext context_of_refused(CUstream stream, CUresult refusal);

/// The context in which work on this stream runs.
[[nodiscard]] inline CUcontext context_of(CUstream stream) {
  CUcontext context = nullptr;
  if (stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD) {
    check(driver().cuCtxGetCurrent(&context), "find the current context");
  } else if (const CUresult result = driver().cuStreamGetCtx(stream, &context);
             result != CUDA_SUCCESS) {
    return context_of_refused(stream, result);
  }
  return context != nullptr ? context : primary_context(0);
}

/// Makes a context current for a scope, and leaves the thread as it was.
class ContextScope {
 public:
  // If the push fails, so does the call that needed it, and that one reports the cause.
  explicit ContextScope(CUcontext context) {
    CUcontext current = nullptr;
    cuda_.cuCtxGetCurrent(&current);
    pushed_ = current != context && cuda_.cuCtxPushCurrent(context) == CUDA_SUCCESS;
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() {
    CUcontext popped = nullptr;
    if (pushed_) cuda_.cuCtxPopCurrent(&popped);
  }

 private:
  const Driver& cuda_ = driver();
  bool pushed_ = false;
};

/// While any thread captures a graph, the driver by default forbids all threads to allocate, free
/// or wait, and ruins the capture if one tries. This exempts the calling thread for a scope.
class BesideCaptures {
 public:
  BesideCaptures() { cuda_.cuThreadExchangeStreamCaptureMode(&mode_); }
  BesideCaptures(const BesideCaptures&) = delete;
  BesideCaptures& operator=(const BesideCaptures&) = delete;
  ~BesideCaptures() { cuda_.cuThreadExchangeStreamCaptureMode(&mode_); }

 private:
  const Driver& cuda_ = driver();
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace nereid::jit
