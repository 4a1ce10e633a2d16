// Interprets one kernel, for tests that need a process of its own around it.
//
//   nereid_interpret SOURCE
//
// SOURCE is the text of "user/kernel.cuh". Its kernel, `probe`, runs as 64 threads with 256 bytes
// of shared memory, and takes a pointer to 64 ints.
#include <cstdio>

#include "autotune/runtime_state.hpp"
#include "nereid/buffer.hpp"

int main(int count, char** words) {
  using namespace nereid;
  if (count != 2) return 2;
  try {
    RuntimeOptions options = RuntimeOptions::from_environment();
    options.interpret = true;
    Runtime runtime(options);
    const FileSet files = {{"user/kernel.cuh", words[1]}};
    const jit::KernelSpec spec{.name = "probe",
                               .path = "user/kernel.cuh",
                               .threads = 64,
                               .shared_bytes = 256,
                               .files = files};
    const Buffer ints(runtime, Dtype::i32, {64});
    const struct {
      void* ints;
    } params{ints.view().data()};
    runtime.state().dispatcher(nullptr).kernels().get(spec).kernel->launch(1, &params, nullptr);
    return 0;
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    return 2;
  }
}
