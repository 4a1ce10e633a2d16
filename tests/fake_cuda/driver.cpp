// A GPU whose memory is the host's.
#include <cuda.h>
#include <pthread.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstring>
#include <span>

#include "tests/fake_cuda/contexts.hpp"
#include "tests/fake_cuda/settings.hpp"
#include "tests/fake_cuda/watching.hpp"

namespace {

constexpr int most_shared_bytes = 227 * 1024;
constexpr size_t most_bytes = 64 << 20;

bool is_forked = false;

int cluster_blocks_of(const CUlaunchConfig& config) {
  for (const CUlaunchAttribute& attribute : std::span(config.attrs, config.numAttrs)) {
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
      const auto [x, y, z] = attribute.value.clusterDim;
      return static_cast<int>(x * y * z);
    }
  }
  return 1;
}

}  // namespace

CUresult nereid::test::unless_forked() {
  return is_forked ? CUDA_ERROR_NOT_INITIALIZED : CUDA_SUCCESS;
}

void nereid::test::expect(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "the driver wants %s\n", rule);
  std::abort();
}

using namespace nereid::test;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): cuda.h has another style.

CUresult cuInit(unsigned /*flags*/) {
  pthread_atfork(nullptr, nullptr, [] { is_forked = true; });
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  *version = version_in("FAKE_DRIVER_VERSION");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int length, CUdevice /*device*/) {
  std::snprintf(name, length, "Fake GPU");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice /*device*/) {
  *value = 0;
  const int capability = number_in("FAKE_CAPABILITY", 90);
  if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) *value = capability / 10;
  if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) *value = capability % 10;
  if (which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *value = multiprocessors_in_device();
  if (which == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) *value = most_shared_bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  *free = *total = 0;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  expect(current_context() != nullptr && bytes != 0, "a context and a size to allocate");
  void* memory = nullptr;
  if (bytes > most_bytes || posix_memalign(&memory, 256, bytes) != 0)
    return CUDA_ERROR_OUT_OF_MEMORY;
  *address = std::bit_cast<CUdeviceptr>(memory);
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) {
  return cuMemAlloc(reinterpret_cast<CUdeviceptr*>(memory), bytes);
}

CUresult cuMemFreeHost(void* memory) {
  std::free(memory);
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) { return cuMemFreeHost(std::bit_cast<void*>(address)); }

CUresult cuLibraryLoadData(CUlibrary* library, const void* cubin, CUjit_option* /*options*/,
                           void** /*values*/, unsigned /*count*/, CUlibraryOption* /*options*/,
                           void** /*values*/, unsigned /*count*/) {
  int compiler = 0;
  std::memcpy(&compiler, cubin, sizeof compiler);
  const bool too_new = compiler / 1000 > version_in("FAKE_DRIVER_VERSION") / 1000;
  if (too_new && !is_elf(cubin)) return CUDA_ERROR_INVALID_IMAGE;
  *library = std::bit_cast<CUlibrary>(hash_of(cubin));
  return CUDA_SUCCESS;
}

CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary library, const char* /*name*/) {
  *kernel = reinterpret_cast<CUkernel>(library);
  return CUDA_SUCCESS;
}

CUresult cuKernelGetFunction(CUfunction* function, CUkernel kernel) {
  *function = reinterpret_cast<CUfunction>(kernel);
  return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxPotentialClusterSize(int* size, CUfunction /*function*/,
                                            const CUlaunchConfig* /*config*/) {
  // It may be more hopeful than the count of clusters is.
  *size = std::max(current_context()->largest_cluster, 4);
  return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveClusters(int* clusters, CUfunction /*function*/,
                                      const CUlaunchConfig* config) {
  const int size = cluster_blocks_of(*config);
  const CUctx_st& context = *current_context();
  *clusters = size <= context.largest_cluster ? context.multiprocessors / size : 0;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** params,
                          void** /*extra*/) {
  expect(config->gridDimX >= 1 && config->gridDimX <= INT32_MAX, "1 to 2^31 - 1 blocks");
  expect(config->blockDimX >= 1 && config->blockDimX <= 1024, "1 to 1,024 threads");
  expect(config->sharedMemBytes <= most_shared_bytes, "no more shared memory than it has");
  if (is_forked) return unless_forked();
  show_launch(config, function, params);
  return cluster_blocks_of(*config) <= current_context()->largest_cluster
             ? CUDA_SUCCESS
             : CUDA_ERROR_INVALID_CLUSTER_SIZE;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank,
                                void* data, const cuuint64_t* sizes, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t* steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  expect(std::bit_cast<CUdeviceptr>(map) % 64 == 0, "a tensor map aligned to 64 bytes");
  expect(std::bit_cast<CUdeviceptr>(data) % 16 == 0, "a tensor aligned to 16 bytes");
  expect(std::all_of(sizes, sizes + rank, [](auto size) { return size >= 1 && size <= 1UL << 32; }),
         "sizes from 1 to 2^32");
  expect(std::all_of(strides, strides + rank - 1,
                     [](auto stride) { return stride % 16 == 0 && stride < 1UL << 40; }),
         "strides that are multiples of 16 below 2^40");
  expect(std::all_of(box, box + rank, [](auto size) { return size >= 1 && size <= 256; }),
         "a box with sides from 1 to 256");
  std::memset(map, 0xff, sizeof *map);  // So that a test can see which bits were cleared since.
  if (!is_watched()) return CUDA_SUCCESS;
  cuuint64_t* word = &map->opaque[2];
  *word++ = std::bit_cast<CUdeviceptr>(data);
  *word++ = type | rank << 8 | interleave << 12 | swizzle << 16 | promotion << 20 | fill << 24;
  for (unsigned axis = 0; axis < rank; ++axis) {
    *word++ = sizes[axis] << 16 | box[axis] << 4 | steps[axis];
    *word++ = axis == 0 ? 0 : strides[axis - 1];
  }
  return CUDA_SUCCESS;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
