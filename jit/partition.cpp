#include "jit/partition.hpp"

#include <algorithm>
#include <array>
#include <cstddef>

#include "support/shared_library.hpp"

namespace nereid::jit {
namespace {

// Green contexts came with CUDA 12.4. The library may be built on older headers and run on a newer
// driver, or the other way round, so it declares what it needs of them.

/// `CUdevResource`, when it holds multiprocessors.
struct alignas(8) Resource {
  static constexpr int multiprocessor_type = 1;

  std::array<std::byte, 96> head;
  int multiprocessors;
  std::array<std::byte, 44> tail;
};
#if CUDA_VERSION >= 12040
static_assert(sizeof(Resource) == sizeof(CUdevResource) &&
              offsetof(Resource, multiprocessors) == offsetof(CUdevResource, sm.smCount) &&
              Resource::multiprocessor_type == CU_DEV_RESOURCE_TYPE_SM);
#endif

/// All are null in an older driver.
struct GreenFunctions {
  GreenFunctions() {
    find_symbol(driver().library, "cuStreamGetGreenCtx", of_stream);
    find_symbol(driver().library, "cuCtxFromGreenCtx", as_context);
    find_symbol(driver().library, "cuCtxGetDevResource", resource_of);
  }

  CUresult (*of_stream)(CUstream, void**) = nullptr;
  CUresult (*as_context)(CUcontext*, void*) = nullptr;
  CUresult (*resource_of)(CUcontext, Resource*, int) = nullptr;
};

const GreenFunctions& green_functions() {
  static const GreenFunctions found;
  return found;
}

}  // namespace

CUcontext green_context_of(CUstream stream) {
  const GreenFunctions& green = green_functions();
  void* handle = nullptr;
  if (green.of_stream == nullptr || green.as_context == nullptr ||
      green.of_stream(stream, &handle) != CUDA_SUCCESS || handle == nullptr)
    return nullptr;
  CUcontext context = nullptr;
  check(green.as_context(&context, handle), "use a green context");
  return context;
}

// Each query fails where its kind of limit cannot be.
int multiprocessors_in_context(int in_device) {
  int count = in_device;
  const auto limit_to = [&](int limit) { count = limit > 0 ? std::min(count, limit) : count; };
  const GreenFunctions& green = green_functions();
  if (Resource resource{}; green.resource_of != nullptr &&
                           green.resource_of(context_of(nullptr), &resource,
                                             Resource::multiprocessor_type) == CUDA_SUCCESS)
    limit_to(resource.multiprocessors);
  if (CUexecAffinityParam affinity{};
      driver().cuCtxGetExecAffinity(&affinity, CU_EXEC_AFFINITY_TYPE_SM_COUNT) == CUDA_SUCCESS)
    limit_to(static_cast<int>(affinity.param.smCount.val));
  return count;
}

}  // namespace nereid::jit
