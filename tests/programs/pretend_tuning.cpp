// With the rest of the `nereid` command, this makes one that tunes on a pretended GPU, where more
// warps are faster. PRETEND_<NUM_WARPS> makes the launch of such a kernel go wrong.
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "support/fail.hpp"
#include "tests/harness/pretend_gpu.hpp"
#include "tools/nereid/tune_worker.hpp"

namespace nereid::cli {
namespace {

std::int64_t warps_of(const jit::KernelSpec& spec) {
  return std::get<std::int64_t>(spec.constants.at("NUM_WARPS"));
}

bool launches(const jit::KernelSpec& spec) {
  const char* setting = std::getenv(fmt::format("PRETEND_{}", warps_of(spec)).c_str());
  const std::string_view fault = setting != nullptr ? setting : "";
  if (fault == "fault") fail(ErrorCode::device_failed, "an illegal memory access");
  if (fault == "die") raise(SIGKILL);
  if (fault == "interrupt") kill(getppid(), SIGINT);
  if (fault == "hang" || fault == "interrupt") pause();
  return fault != "idle";
}

}  // namespace

std::unique_ptr<Runtime> open_tuning_runtime(RuntimeOptions options) {
  options.interpret = true;
  auto runtime = std::make_unique<Runtime>(std::move(options));
  const auto cost = [](const jit::KernelSpec& spec) {
    return 64.0 / static_cast<double>(warps_of(spec));
  };
  test::pretend_gpu(*runtime, cost, launches);
  return runtime;
}

}  // namespace nereid::cli
