#include "jit/nvrtc.hpp"

#include <link.h>
#include <nvrtc.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <clocale>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <tuple>
#include <utility>

#include "jit/driver.hpp"
#include "kernel_templates/hw/types.h"
#include "support/fail.hpp"
#include "support/shared_library.hpp"

namespace nereid::jit {
namespace {

// clang-format off
#define NEREID_NVRTC_FUNCTIONS(X) \
  X(nvrtcVersion) X(nvrtcGetErrorString) X(nvrtcCreateProgram) X(nvrtcDestroyProgram) \
  X(nvrtcCompileProgram) X(nvrtcGetProgramLogSize) X(nvrtcGetProgramLog) X(nvrtcGetPTXSize) \
  X(nvrtcGetPTX) X(nvrtcGetCUBINSize) X(nvrtcGetCUBIN) X(nvrtcGetNumSupportedArchs) \
  X(nvrtcGetSupportedArchs)
// clang-format on

struct Library {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is being declared.
#define NEREID_DECLARE(name) decltype(::name)* name = nullptr;
  NEREID_NVRTC_FUNCTIONS(NEREID_DECLARE)
#undef NEREID_DECLARE
  int major = 0;
  int minor = 0;

  [[nodiscard]] std::string version() const { return fmt::format("NVRTC {}.{}", major, minor); }

  void check(nvrtcResult result) const {
    if (result != NVRTC_SUCCESS) {
      fail(ErrorCode::compile_failed, "{} failed: {}", version(), nvrtcGetErrorString(result));
    }
  }

  [[nodiscard]] bool knows(const Chip& chip) const {
    int count = 0;
    check(nvrtcGetNumSupportedArchs(&count));
    std::vector<int> capabilities(count);
    check(nvrtcGetSupportedArchs(capabilities.data()));
    return std::ranges::count(capabilities, chip.capability) != 0;
  }

  /// Empty if it serves.
  [[nodiscard]] std::string objection(const Chip& chip, int driver_version) const {
    if (std::pair(major, minor) < std::pair(12, 3)) return "and the kernels need 12.3 or later";
    if (driver_version != 0 && major > driver_version / 1000) {
      return fmt::format("too new for this driver's {}", cuda_name(driver_version));
    }
    return chip.capability == 0 || knows(chip) ? ""
                                               : fmt::format("which does not know {}", chip.arch());
  }
};

/// The driver's own major version comes first. A later one is opened only to name it in an error.
std::vector<std::string> search_list(int driver_version) {
  std::vector<std::string> paths;
  for (const int major : driver_version / 1000 == 12 ? std::array{12, 13} : std::array{13, 12}) {
    for (const char* folder : {"", NEREID_CUDA_LIBRARY_DIR "/", "/usr/local/cuda/lib64/"}) {
      paths.push_back(fmt::format("{}libnvrtc.so.{}", folder, major));
    }
  }
  return paths;
}

/// Set as the process exits, just before NVRTC's statics are destroyed.
std::atomic<bool> is_destroyed = false;

/// A static's destructor may still need a kernel. It gets a copy of the library, with new statics.
void* usable(void* handle) {
  static std::atomic<void*> copy = nullptr;
  const link_map* map = nullptr;
  if (handle == nullptr) return nullptr;
  if (is_destroyed.exchange(false) &&
      dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0) {
    // It stays open, since the loader would take the next copy for this one if they had one name.
    const std::string path = fmt::format("/proc/self/fd/{}", memfd_create("nvrtc", MFD_CLOEXEC));
    std::ofstream(path, std::ios::binary) << std::ifstream(map->l_name, std::ios::binary).rdbuf();
    copy = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (copy == nullptr)
      fail(ErrorCode::no_compiler, "NVRTC cannot run at exit: {}", loader_error());
  }
  return copy != nullptr ? copy.load() : handle;
}

/// NVRTC opens its builtins by bare name, and CUDA 13's has no run path that leads to them. Once
/// they are loaded, the loader knows that name. If they are not there, NVRTC reports it.
void load_builtins_beside(const std::string& path, const Library& library) {
  const std::string folder = path.substr(0, path.rfind('/') + 1);
  dlopen(fmt::format("{}libnvrtc-builtins.so.{}.{}", folder, library.major, library.minor).c_str(),
         RTLD_NOW | RTLD_LOCAL);
}

// The library stays loaded for good, and the loader makes opening it again cheap.
Library open_library(const std::string& chosen, const Chip& chip, int driver_version) {
  std::string reasons;
  for (const std::string& path :
       chosen.empty() ? search_list(driver_version) : std::vector{chosen}) {
    void* handle = usable(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL));
    Library library;
#define NEREID_FIND(name) &&find_symbol(handle, #name, library.name)
    if (handle != nullptr NEREID_NVRTC_FUNCTIONS(NEREID_FIND)) {
#undef NEREID_FIND
      library.check(library.nvrtcVersion(&library.major, &library.minor));
      const std::string objection = library.objection(chip, driver_version);
      if (objection.empty()) {
        load_builtins_beside(path, library);
        return library;
      }
      reasons += fmt::format("\n  {} is {}, {}", path, library.version(), objection);
    } else {
      reasons += "\n  " + loader_error();
    }
  }
  fail(ErrorCode::no_compiler,
       "a kernel must be compiled, and NVRTC cannot be loaded. Install the CUDA toolkit or "
       "NVIDIA's nvidia-cuda-nvrtc wheel, and if need be set NEREID_NVRTC to its libnvrtc.so{}",
       reasons);
}

/// The most that a thread can have, if the spec's blocks are to share one multiprocessor. Each of
/// its four schedulers has 512 registers for each lane, and hands them out in eights.
int registers_that_fit(const KernelSpec& spec) {
  const int warps = hw::ceil_div(spec.threads, 32) * spec.blocks_per_multiprocessor;
  return 512 / std::max(hw::ceil_div(warps, 4), 1) / 8 * 8;
}

}  // namespace

Nvrtc::Nvrtc(const Chip& chip, std::string path, int driver_version)
    : chip_(chip), path_(std::move(path)), driver_version_(driver_version) {}

std::string Nvrtc::version() const { return open_library(path_, chip_, driver_version_).version(); }

Recipe Nvrtc::recipe(const KernelSpec& spec) const {
  Recipe recipe{chip_.arch(),
                {"--gpu-architecture=" + chip_.arch(), "--std=c++20", "--ptxas-options=--verbose",
                 "--device-as-default-execution-space"},
                specialised_source(spec, Hardware::gpu)};
  // It saves 3 ms by leaving out textures and the device runtime, which only a user's source can
  // want.
  if (spec.files.empty()) recipe.flags.emplace_back("--minimal");
  if (const auto fusion = spec.constants.find("ENABLE_FP_FUSION");
      fusion != spec.constants.end() && fusion->second == Constant{0})
    recipe.flags.emplace_back("--fmad=false");
  if (spec.max_registers != 0) {
    recipe.flags.emplace_back("--define-macro=NEREID_HAS_REGISTER_LIMIT");
    recipe.flags.push_back(
        fmt::format("--maxrregcount={}", std::min(spec.max_registers, registers_that_fit(spec))));
  }
  return recipe;
}

Build Nvrtc::build(const Recipe& recipe) const {
  const Library nvrtc = open_library(path_, chip_, driver_version_);
  // Left to itself, NVRTC raises the process's stack limit and keeps a second cache.
  std::vector<const char*> flags = {"--modify-stack-limit=false"};
  if (std::pair(nvrtc.major, nvrtc.minor) >= std::pair(12, 9)) flags.push_back("--no-cache");
  for (const std::string& flag : recipe.flags) {
    if (flag != "--minimal" || std::pair(nvrtc.major, nvrtc.minor) >= std::pair(12, 4))
      flags.push_back(flag.c_str());
  }

  nvrtcProgram program = nullptr;
  nvrtc.check(
      nvrtc.nvrtcCreateProgram(&program, recipe.source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(nvrtc.nvrtcDestroyProgram)> owner(
      &program, nvrtc.nvrtcDestroyProgram);

  const locale_t callers_locale = uselocale(nullptr);  // NVRTC before 12.6.2 changes it.
  const nvrtcResult result =
      nvrtc.nvrtcCompileProgram(program, static_cast<int>(flags.size()), flags.data());
  uselocale(callers_locale);
  // It runs before the destructors of all statics that NVRTC has made so far.
  std::ignore = std::atexit([] { is_destroyed = true; });

  const auto bytes = [&](auto get_size, auto get) {
    std::size_t size = 0;
    nvrtc.check(get_size(program, &size));
    std::string content(size, '\0');
    nvrtc.check(get(program, content.data()));
    return content;
  };
  const auto text = [&](auto get_size, auto get) {
    const std::string terminated = bytes(get_size, get);
    return terminated.substr(0, terminated.find('\0'));
  };
  const std::string log = text(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog);
  if (result != NVRTC_SUCCESS) {
    fail(ErrorCode::compile_failed, "{} cannot compile the kernel for {} ({}):\n{}",
         nvrtc.version(), recipe.arch, nvrtc.nvrtcGetErrorString(result), log);
  }
  return {nvrtc.version(), log, text(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX),
          bytes(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)};
}

}  // namespace nereid::jit
