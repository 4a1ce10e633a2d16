#include "jit/driver.hpp"

#include <unistd.h>

#include <map>
#include <mutex>
#include <utility>

#include "jit/partition.hpp"
#include "support/fail.hpp"
#include "support/lasting.hpp"
#include "support/shared_library.hpp"

namespace nereid::jit {
namespace {

[[noreturn]] void fail_without_gpu(std::string_view cause, std::string_view remedy) {
  fail(ErrorCode::no_device, "{}. {}, or set NEREID_INTERPRET=1 to run the kernels on the CPU",
       cause, remedy);
}

std::string describe(const Driver& cuda, CUresult result) {
  const char* name = nullptr;
  const char* text = nullptr;
  cuda.cuGetErrorName(result, &name);
  cuda.cuGetErrorString(result, &text);
  if (name == nullptr || text == nullptr) return fmt::format("error {}", static_cast<int>(result));
  return fmt::format("{}: {}", name, text);
}

// For good, as the CUDA runtime does: its memory must outlive any one `Runtime`.
[[gnu::noinline]] CUcontext retained_context(int ordinal) {
  static std::mutex mutex;
  static auto& retained = lasting<std::map<int, CUcontext>>();
  const std::scoped_lock lock(mutex);
  CUcontext& context = retained[ordinal];
  if (context == nullptr) {
    CUdevice device = 0;
    check(driver().cuDeviceGet(&device, ordinal), fmt::format("find device {}", ordinal));
    check(driver().cuDevicePrimaryCtxRetain(&context, device),
          fmt::format("create a context on device {}", ordinal));
  }
  return context;
}

}  // namespace

Driver open_driver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    fail_without_gpu(fmt::format("the NVIDIA driver is missing ({})", loader_error()),
                     "Install it");
  }
  Driver cuda{.library = library, .process = getpid()};
  if (find_symbol(library, "cuDriverGetVersion", cuda.cuDriverGetVersion)) {
    cuda.cuDriverGetVersion(&cuda.version);
  }
#define NEREID_TEXT(name) #name
#define NEREID_FIND(name) &&find_symbol(library, NEREID_TEXT(name), cuda.name)
  if (!(library != nullptr NEREID_DRIVER_FUNCTIONS(NEREID_FIND))) {
    fail_without_gpu(fmt::format("the NVIDIA driver, of {}, is too old ({})",
                                 cuda_name(cuda.version), loader_error()),
                     "Install one for CUDA 12 or later");
  }
#undef NEREID_FIND
#undef NEREID_TEXT
  if (const CUresult result = cuda.cuInit(0); result != CUDA_SUCCESS) {
    fail_without_gpu(fmt::format("no GPU can be used ({})", describe(cuda, result)),
                     "Check nvidia-smi and CUDA_VISIBLE_DEVICES");
  }
  return cuda;
}

std::string cuda_name(int version) {
  return fmt::format("CUDA {}.{}", version / 1000, version % 1000 / 10);
}

void fail_in_driver(CUresult result, std::string_view action) {
  const Driver& cuda = driver();
  if (getpid() != cuda.process) {
    fail(ErrorCode::no_device,
         "this process was forked after its parent had used the GPU, and CUDA does not work across "
         "a fork. Fork before the first call, or start workers by exec or spawn");
  }
  fail(ErrorCode::device_failed, "the driver of {} cannot {} ({})", cuda_name(cuda.version), action,
       describe(cuda, result));
}

CUcontext context_of_refused(CUstream stream, CUresult refusal) {
  CUcontext context = green_context_of(stream);
  if (context == nullptr) fail_in_driver(refusal, "find the stream's context");
  return context;
}

CUcontext primary_context(int ordinal) {
  // A thread keeps to one device, as a rule, and asks for it in each call.
  thread_local std::pair<int, CUcontext> last = {0, nullptr};
  if (last.first != ordinal || last.second == nullptr) last = {ordinal, retained_context(ordinal)};
  return last.second;
}

}  // namespace nereid::jit
