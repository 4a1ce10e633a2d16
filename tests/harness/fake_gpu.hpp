#pragma once

#include <cstdlib>

#include <fmt/format.h>

#include "tests/harness/sandbox.hpp"
#include "tests/harness/support.hpp"

namespace nereid::test {

/// These variables, after those that put a program on the driver and the NVRTC of fake_cuda/.
inline Sandbox::Words with_fake_gpu(Sandbox::Words variables) {
  const char* folders = std::getenv("LD_LIBRARY_PATH");
  variables.insert(variables.begin(),
                   {"NEREID_INTERPRET=0", "NEREID_NVRTC=libcuda.so.1",
                    fmt::format("LD_LIBRARY_PATH={}/fake-cuda:{}", program_folder().string(),
                                folders != nullptr ? folders : "")});
  return variables;
}

}  // namespace nereid::test
