// What Triton's launchers call, and Nereid does not.
#include <bit>

#include "tests/fake_cuda/contexts.hpp"
#include "tests/fake_cuda/watching.hpp"

using namespace nereid::test;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): cuda.h has another style.

CUresult cuDeviceGetCount(int* count) {
  *count = 1;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  CUcontext replaced = nullptr;
  if (current_context() != nullptr) cuCtxPopCurrent(&replaced);
  return cuCtxPushCurrent(context);
}

CUresult cuCtxGetLimit(size_t* /*value*/, CUlimit /*limit*/) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuCtxSetLimit(CUlimit /*limit*/, size_t /*value*/) { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuModuleLoadData(CUmodule* module, const void* cubin) {
  *module = std::bit_cast<CUmodule>(hash_of(cubin));
  return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule /*module*/) { return CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* /*name*/) {
  *function = reinterpret_cast<CUfunction>(module);
  return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute which, CUfunction /*function*/) {
  *value = which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0;
  return CUDA_SUCCESS;
}

CUresult cuFuncSetCacheConfig(CUfunction /*function*/, CUfunc_cache /*config*/) {
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute which, CUdeviceptr address) {
  if (which == CU_POINTER_ATTRIBUTE_DEVICE_POINTER) *static_cast<CUdeviceptr*>(value) = address;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned threads_x,
                        unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                        CUstream stream, void** parameters, void** extra) {
  const CUlaunchConfig config = {x,      y,       z, threads_x, threads_y, threads_z, shared_bytes,
                                 stream, nullptr, 0};
  return cuLaunchKernelEx(&config, function, parameters, extra);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
