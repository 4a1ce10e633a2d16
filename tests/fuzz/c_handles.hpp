// For the harnesses of the C API.
#pragma once

#include <memory>

#include "tests/fuzz/draws.hpp"
#include "tests/fuzz/harness.hpp"

namespace nereid::test {

template <class Handle>
using Owned = std::unique_ptr<Handle, void (*)(Handle*)>;

inline void check(nereid_status status) {
  if (status == NEREID_OK) return;
  const bool is_refusal = status == NEREID_INVALID_ARGUMENT || status == NEREID_UNSUPPORTED ||
                          status == NEREID_POOL_FULL || status == NEREID_DEVICE_FAILED;
  if (!is_refusal) std::fprintf(stderr, "%s\n", nereid_last_error());
  expect(is_refusal && *nereid_last_error() != '\0', "a call works, or is refused with a cause");
}

/// Null if it is refused, and the calls that follow must then refuse that.
template <class Handle>
Owned<Handle> make(auto create, void (*destroy)(Handle*), auto... arguments) {
  Handle* handle = nullptr;
  const nereid_status status = create(arguments..., &handle);
  check(status);
  expect((status == NEREID_OK) == (handle != nullptr), "only success gives a handle");
  return {handle, destroy};
}

/// A runtime keeps every kernel, so it is replaced now and then.
inline nereid_runtime* shared_runtime() {
  static Owned<nereid_runtime> runtime(nullptr, nereid_runtime_destroy);
  static int uses = 0;
  if (uses++ % 5000 == 0) {
    nereid_runtime_options options{};
    options.size = sizeof options;
    options.cache_dir = "";
    options.nvrtc = "libcuda.so.1";
    options.interpret = options.autotune = NEREID_OFF;
    runtime = make(nereid_runtime_create, nereid_runtime_destroy, &options);
    nereid_device_info info{};
    nereid_runtime_device(runtime.get(), nullptr, &info);
    expect(std::string_view(info.name) == "Fake GPU", "bin/fake-cuda is on LD_LIBRARY_PATH");
  }
  return runtime.get();
}

}  // namespace nereid::test
