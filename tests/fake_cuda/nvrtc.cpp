// A compiler for sm_80 to sm_90, whose cubins hold nothing but its version.
#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>

#include "tests/fake_cuda/settings.hpp"

namespace {

constexpr std::array capabilities = {80, 89, 90};

int version() { return nereid::test::version_in("FAKE_NVRTC_VERSION"); }

template <class Value>
nvrtcResult give(Value* to, auto value) {
  *to = value;
  return NVRTC_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): nvrtc.h has another style.

nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = version() / 1000;
  return give(minor, version() % 1000 / 10);
}

const char* nvrtcGetErrorString(nvrtcResult /*result*/) { return "an error"; }
nvrtcResult nvrtcGetNumSupportedArchs(int* count) {
  return give(count, static_cast<int>(capabilities.size()));
}

nvrtcResult nvrtcGetSupportedArchs(int* supported) {
  std::ranges::copy(capabilities, supported);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* /*source*/, const char* /*name*/,
                               int /*count*/, const char* const* /*headers*/,
                               const char* const* /*names*/) {
  return give(program, nullptr);
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* /*program*/) { return NVRTC_SUCCESS; }

nvrtcResult nvrtcCompileProgram(nvrtcProgram /*program*/, int /*count*/,
                                const char* const* /*options*/) {
  if (const char* gate = std::getenv("FAKE_NVRTC_GATE")) std::ifstream(gate).ignore();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram /*program*/, size_t* size) { return give(size, 1); }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram /*program*/, char* log) { return give(log, '\0'); }
nvrtcResult nvrtcGetPTXSize(nvrtcProgram /*program*/, size_t* size) { return give(size, 2); }
nvrtcResult nvrtcGetPTX(nvrtcProgram /*program*/, char* ptx) {
  std::memcpy(ptx, "\n", 2);  // An entry with none would pass for the interpreter's.
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram /*program*/, size_t* size) {
  return give(size, sizeof(int));
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram /*program*/, char* cubin) {
  const int compiler = version();
  std::memcpy(cubin, &compiler, sizeof compiler);
  return NVRTC_SUCCESS;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
