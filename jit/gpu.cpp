#include "jit/gpu.hpp"

#include <nvtx3/nvToolsExt.h>

#include <array>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "jit/driver.hpp"
#include "jit/gpu_graph.hpp"
#include "jit/gpu_memory.hpp"
#include "jit/gpu_tensor_map.hpp"
#include "jit/nvrtc.hpp"
#include "jit/partition.hpp"
#include "support/fail.hpp"

namespace nereid::jit {
namespace {

/// Names a scope on a profiler's timeline. With no profiler, each end tests one null pointer.
class ProfilerRange {
 public:
  explicit ProfilerRange(const std::string& name) { nvtxRangePushA(name.c_str()); }
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
  ~ProfilerRange() { nvtxRangePop(); }
};

constexpr int largest_portable_cluster = 8;

class GpuKernel final : public Kernel {
 public:
  GpuKernel(CUcontext context, const Chip& chip, const KernelSpec& spec, std::string_view cubin)
      : name_(spec.name),
        context_(context),
        threads_(spec.threads),
        shared_bytes_(spec.shared_bytes),
        starts_early_(spec.starts_early && chip.capability >= 90),
        cooperative_(spec.cooperative),
        cluster_y_(spec.cluster_y),
        cluster_z_(spec.cluster_z) {
    const ContextScope scope(context_);
    const BesideCaptures beside_captures;
    // A library, unlike a module, can be unloaded safely after its context has gone.
    CUlibrary library = nullptr;
    check(driver().cuLibraryLoadData(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr,
                                     0),
          "load a kernel");
    library_.reset(library, driver().cuLibraryUnload);
    CUkernel kernel = nullptr;
    check(driver().cuLibraryGetKernel(&kernel, library, spec.name.c_str()), "find a kernel");
    check(driver().cuKernelGetFunction(&function_, kernel), "load a kernel into the context");
    check(driver().cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                      static_cast<int>(shared_bytes_)),
          "give a kernel its shared memory");
    if (spec.cluster_blocks > largest_portable_cluster) {
      check(driver().cuFuncSetAttribute(function_,
                                        CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1),
            "allow a kernel its large clusters");
    }
    if (chip.has_clusters()) count_resident_clusters();
  }

  [[nodiscard]] int resident_clusters(int blocks) const override {
    return blocks < std::ssize(resident_clusters_) ? resident_clusters_[blocks] : 0;
  }

  void launch_grid(const Grid& grid, int cluster_blocks, const void* const* arguments,
                   Stream stream) const override {
    const ProfilerRange range(name_);
    std::array<CUlaunchAttribute, 3> attributes;
    unsigned count = 0;
    const auto add = [&](CUlaunchAttributeID id) -> CUlaunchAttributeValue& {
      attributes[count].id = id;
      return attributes[count++].value;
    };
    if (starts_early_)
      add(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
          .programmaticStreamSerializationAllowed = 1;
    if (cooperative_) add(CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative = 1;
    if (cluster_blocks > 1 || (cluster_y_ | cluster_z_) > 1)
      add(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {
          static_cast<unsigned>(cluster_blocks), cluster_y_, cluster_z_};
    const CUlaunchConfig config =
        config_for({grid.x * cluster_blocks, grid.y, grid.z}, {attributes.data(), count}, stream);
    const ContextScope scope(context_);
    check(driver().cuLaunchKernelEx(&config, function_, const_cast<void**>(arguments), nullptr),
          "launch a kernel");
  }

 private:
  [[nodiscard]] CUlaunchConfig config_for(const Grid& blocks,
                                          std::span<CUlaunchAttribute> attributes,
                                          Stream stream) const {
    return {.gridDimX = static_cast<unsigned>(blocks.x),
            .gridDimY = static_cast<unsigned>(blocks.y),
            .gridDimZ = static_cast<unsigned>(blocks.z),
            .blockDimX = threads_,
            .blockDimY = 1,
            .blockDimZ = 1,
            .sharedMemBytes = shared_bytes_,
            .hStream = stream,
            .attrs = attributes.data(),
            .numAttrs = static_cast<unsigned>(attributes.size())};
  }

  /// A cluster needs its multiprocessors within one GPC, and those of a green context or of a MIG
  /// instance may lie anywhere. A size counts only if both of the driver's answers allow it.
  void count_resident_clusters() {
    const CUlaunchConfig any = config_for({largest_portable_cluster}, {}, nullptr);
    int size = 0;
    if (driver().cuOccupancyMaxPotentialClusterSize(&size, function_, &any) != CUDA_SUCCESS) return;
    resident_clusters_.resize(size + 1);
    for (; size > 1; --size) {
      CUlaunchAttribute cluster{};
      cluster.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
      cluster.value.clusterDim = {static_cast<unsigned>(size), 1, 1};
      const CUlaunchConfig one = config_for({size}, {&cluster, 1}, nullptr);
      int clusters = 0;
      if (driver().cuOccupancyMaxActiveClusters(&clusters, function_, &one) == CUDA_SUCCESS)
        resident_clusters_[size] = clusters;
    }
  }

  std::string name_;
  CUcontext context_;
  std::shared_ptr<CUlib_st> library_;
  CUfunction function_ = nullptr;
  unsigned threads_;
  unsigned shared_bytes_;
  bool starts_early_;
  bool cooperative_;
  unsigned cluster_y_;
  unsigned cluster_z_;
  std::vector<int> resident_clusters_;  // By their size.
};

class Gpu final : public Device {
 public:
  Gpu(CUcontext context, CUcontext memory_owner, DeviceInfo info, const Chip& chip,
      bool is_partition, const std::string& nvrtc)
      : Device(std::move(info), chip, is_partition),
        context_(context),
        memory_owner_(memory_owner),
        nvrtc_(chip, nvrtc, driver().version) {}

  [[nodiscard]] const Toolchain& toolchain() const override { return nvrtc_; }

  std::unique_ptr<Kernel> load(const KernelSpec& spec, std::string_view binary) override {
    return std::make_unique<GpuKernel>(context_, chip(), spec, binary);
  }

  [[nodiscard]] TensorDescriptor describe_for_tma(const Tensor& tensor,
                                                  const Box& box) const override {
    return tensor_maps_->describe(tensor, box);
  }

  [[nodiscard]] TensorDescriptor encode_for_tma(const Tensor& tensor,
                                                const TmaFormat& format) const override {
    return tensor_maps_->encode(tensor, format);
  }

  std::shared_ptr<void> allocate(std::size_t bytes, Placement placement) override {
    return allocate_in(memory_owner_, bytes, placement);
  }

  void copy(void* to, const void* from, std::size_t bytes, Stream stream) override {
    if (bytes == 0) return;
    const ContextScope scope(context_);
    check(driver().cuMemcpyAsync(address_of(to), address_of(from), bytes, stream), "copy memory");
  }

  void fill(void* to, std::uint8_t value, std::size_t bytes, Stream stream) override {
    if (bytes == 0) return;
    const ContextScope scope(context_);
    check(driver().cuMemsetD8Async(address_of(to), value, bytes, stream), "fill memory");
  }

  void synchronize(Stream stream) override {
    const ContextScope scope(context_);
    const BesideCaptures beside_captures;
    check(driver().cuStreamSynchronize(stream), "finish the work on a stream");
  }

  std::optional<std::uint64_t> stream_id(Stream stream) const override {
    const ContextScope scope(context_);
    CUstreamCaptureStatus status{};
    const CUresult result = driver().cuStreamIsCapturing(stream, &status);
    // The default stream is refused while a stream that waits for it is captured.
    if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) return std::nullopt;
    check(result, "ask about a stream");
    if (status != CU_STREAM_CAPTURE_STATUS_NONE) return std::nullopt;
    unsigned long long id = 0;
    check(driver().cuStreamGetId(stream, &id), "identify a stream");
    return id;
  }

  std::function<double()> capture(const std::function<void(Stream)>& work) override {
    return [graph = std::make_shared<GpuGraph>(context_, work)] { return graph->replay(); };
  }

 private:
  CUcontext context_;
  CUcontext memory_owner_;
  Nvrtc nvrtc_;
  std::unique_ptr<TensorMaps> tensor_maps_ = std::make_unique<TensorMaps>(context_, chip());
};

}  // namespace

std::uint64_t context_id(Stream stream) {
  unsigned long long id = 0;
  check(driver().cuCtxGetId(context_of(stream), &id), "identify the context");
  return id;
}

std::shared_ptr<Device> open_gpu(Stream stream, const RuntimeOptions& options) {
  // Left to set itself up, NVTX races with other threads' first launches.
  static std::once_flag nvtx;
  std::call_once(nvtx, nvtxInitialize, nullptr);
  CUcontext context = context_of(stream);
  const ContextScope scope(context);
  CUdevice device = 0;
  check(driver().cuCtxGetDevice(&device), "find the context's device");
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check(driver().cuDeviceGetAttribute(&value, which, device), "read the device's limits");
    return value;
  };
  std::array<char, 256> name{};
  check(driver().cuDeviceGetName(name.data(), name.size(), device), "read the device's name");
  const Chip chip{
      10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
          attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
      static_cast<std::size_t>(attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN))};
  require_supported(chip.capability >= 80,
                    "the {} is {}, and Nereid needs sm_80 or later. Use a newer GPU, or set "
                    "NEREID_INTERPRET=1 to run the kernels on the CPU",
                    name.data(), chip.arch());
  const int in_device = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  const DeviceInfo info{name.data(), chip.arch(), multiprocessors_in_context(in_device), false};
  // Memory outlasts the green context that it was allocated in, and must still be freed then.
  CUcontext memory_owner = green_context_of(stream) != nullptr ? primary_context(device) : context;
  return std::make_shared<Gpu>(context, memory_owner, info, chip, info.multiprocessors < in_device,
                               options.nvrtc);
}

int driver_version() {
  try {
    return driver().version;
  } catch (const Error&) {
    return 0;
  }
}

}  // namespace nereid::jit
