// A stand-in for libcuda and libnvrtc, as one library. It runs no kernel, so it lets the host's
// side of the GPU path be tested and fuzzed on any machine. Variables set it up:
//
//   FAKE_DRIVER_VERSION  13000 unless set
//   FAKE_NVRTC_VERSION   The same
//   FAKE_CAPABILITY      90 unless set
//   FAKE_MULTIPROCESSORS 4 unless set
//   FAKE_MPS_LIMIT       The multiprocessors of the primary context, if MPS is to limit them
//   FAKE_NVRTC_GATE      A named pipe. If it exists, a compile waits for its writer to close it.
#pragma once

#include <cstdlib>

#include "support/text.hpp"

namespace nereid::test {

inline int number_in(const char* variable, int otherwise) {
  const char* text = std::getenv(variable);
  return parse_integer<int>(text != nullptr ? text : "").value_or(otherwise);
}

inline int version_in(const char* variable) { return number_in(variable, 13000); }

}  // namespace nereid::test
