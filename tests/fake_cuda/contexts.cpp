// The primary context, and green ones with a stream each.
#include "tests/fake_cuda/contexts.hpp"

#include <algorithm>
#include <array>

#include "tests/fake_cuda/settings.hpp"

namespace nereid::test {
namespace {

constexpr int largest_cluster = 8;

thread_local std::array<CUcontext, 8> stack;
thread_local std::size_t depth = 0;

std::array<CUctx_st, 64> greens;

CUcontext primary() {
  static CUctx_st context{0, number_in("FAKE_MPS_LIMIT", multiprocessors_in_device()),
                          largest_cluster};
  return &context;
}

/// Null for a stream of the primary context.
CUcontext green_of(CUstream stream) {
  if (stream == nullptr) return current_context() == primary() ? nullptr : current_context();
  auto* found = std::ranges::find(
      greens, stream, [](CUctx_st& green) { return reinterpret_cast<CUstream>(&green); });
  return found != greens.end() ? found : nullptr;
}

}  // namespace

CUcontext current_context() { return depth == 0 ? nullptr : stack.at(depth - 1); }

int multiprocessors_in_device() { return number_in("FAKE_MULTIPROCESSORS", 4); }

}  // namespace nereid::test

using namespace nereid::test;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): cuda.h has another style.

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice /*device*/) {
  *context = primary();
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  CUcontext green = green_of(stream);
  if (green != nullptr && version_in("FAKE_DRIVER_VERSION") < 13000)
    return CUDA_ERROR_NOT_SUPPORTED;
  *context = green != nullptr ? green : primary();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = current_context();
  return unless_forked();
}

CUresult cuCtxPushCurrent(CUcontext context) {
  expect(!context->is_destroyed, "a context that has not been destroyed");
  if (unless_forked() == CUDA_SUCCESS) stack.at(depth++) = context;
  return unless_forked();
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  *context = stack.at(--depth);
  return unless_forked();
}

CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  *id = context->id;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetExecAffinity(CUexecAffinityParam* affinity, CUexecAffinityType /*type*/) {
  if (primary()->multiprocessors == multiprocessors_in_device())
    return CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY;
  affinity->param.smCount.val = primary()->multiprocessors;
  return CUDA_SUCCESS;
}

#if CUDA_VERSION >= 12050

CUresult cuDeviceGetDevResource(CUdevice /*device*/, CUdevResource* resource,
                                CUdevResourceType /*type*/) {
  resource->sm.smCount = multiprocessors_in_device();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevResource(CUcontext context, CUdevResource* resource, CUdevResourceType type) {
  if (context == primary()) return cuDeviceGetDevResource(0, resource, type);
  resource->sm.smCount = context->multiprocessors;
  return CUDA_SUCCESS;
}

CUresult cuDevSmResourceSplitByCount(CUdevResource* part, unsigned* /*count*/,
                                     const CUdevResource* /*whole*/, CUdevResource* /*rest*/,
                                     unsigned flags, unsigned wanted) {
  const bool is_scattered = flags == CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING;
  part->sm.smCount = is_scattered ? wanted : (wanted + 7) / 8 * 8;
  // The smallest has no clusters at all, which is the worst that cuda.h allows.
  const int scattered_cluster = wanted <= 4 ? 1 : 2;
  part->_internal_padding[0] = is_scattered ? scattered_cluster : largest_cluster;
  return CUDA_SUCCESS;
}

CUresult cuDevResourceGenerateDesc(CUdevResourceDesc* description, CUdevResource* resource,
                                   unsigned /*count*/) {
  *description = reinterpret_cast<CUdevResourceDesc>(resource);
  return CUDA_SUCCESS;
}

CUresult cuGreenCtxCreate(CUgreenCtx* green, CUdevResourceDesc description, CUdevice /*device*/,
                          unsigned /*flags*/) {
  static std::size_t made = 0;
  const auto& resource = *reinterpret_cast<CUdevResource*>(description);
  CUctx_st& context = greens.at(made++);
  context = {made, static_cast<int>(resource.sm.smCount), resource._internal_padding[0]};
  *green = reinterpret_cast<CUgreenCtx>(&context);
  return CUDA_SUCCESS;
}

CUresult cuGreenCtxDestroy(CUgreenCtx green) {
  reinterpret_cast<CUcontext>(green)->is_destroyed = true;
  return CUDA_SUCCESS;
}

CUresult cuCtxFromGreenCtx(CUcontext* context, CUgreenCtx green) {
  *context = reinterpret_cast<CUcontext>(green);
  return CUDA_SUCCESS;
}

CUresult cuGreenCtxStreamCreate(CUstream* stream, CUgreenCtx green, unsigned /*flags*/,
                                int /*priority*/) {
  *stream = reinterpret_cast<CUstream>(green);
  return CUDA_SUCCESS;
}

CUresult cuStreamGetGreenCtx(CUstream stream, CUgreenCtx* green) {
  *green = reinterpret_cast<CUgreenCtx>(green_of(stream));
  return CUDA_SUCCESS;
}

#endif

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
