#include "tests/fake_cuda/watching.hpp"

#include <elf.h>

#include <cstring>
#include <string_view>

namespace {

LaunchWatcher current_watcher = nullptr;
float last_milliseconds = 0;

}  // namespace

void fake_watch_launches(LaunchWatcher watcher) { current_watcher = watcher; }

namespace nereid::test {

bool is_watched() { return current_watcher != nullptr; }

void show_launch(const CUlaunchConfig* config, CUfunction function, void** parameters) {
  if (is_watched()) last_milliseconds = current_watcher(config, function, parameters);
}

bool is_elf(const void* cubin) { return std::memcmp(cubin, ELFMAG, SELFMAG) == 0; }

std::uintptr_t hash_of(const void* cubin) {
  if (!is_elf(cubin)) return 1;
  Elf64_Ehdr header;
  std::memcpy(&header, cubin, sizeof header);
  return std::hash<std::string_view>()({static_cast<const char*>(cubin), header.e_shoff});
}

}  // namespace nereid::test

#undef cuEventElapsedTime  // Nereid asks for its first version.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): cuda.h has another style.
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent /*start*/, CUevent /*end*/) {
  *milliseconds = last_milliseconds;
  return CUDA_SUCCESS;
}
