#include <chrono>
#include <thread>

#include "autotune/runtime_state.hpp"
#include "operations/trials/between_kernels.hpp"
#include "support/fail.hpp"
#include "support/files.hpp"
#include "tools/nereid/commands.hpp"
#include "tools/nereid/messages.hpp"
#include "tools/nereid/table.hpp"
#include "tools/nereid/workload_figures.hpp"

namespace nereid::cli {
namespace {

using namespace std::chrono_literals;

template <class Work>
double host_microseconds(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
      .count();
}

/// The host's time for one warm call. Only a short kernel leaves the launch queue room to show it.
Table::Cell warm_call_time(Runtime& runtime, Trial& trial, const Config* config, double kernel_us) {
  constexpr int calls = 300;
  if (kernel_us >= 12) return {};
  const double total = host_microseconds([&] {
    for (int call = 0; call < calls; ++call) trial.launch(config, 0, nullptr);
  });
  runtime.synchronize();
  return Figure{total / calls};
}

void check_output(const Options& options) {
  for (const std::string& input : {options.workloads.file, options.workloads.model}) {
    std::error_code absent;
    require(!std::filesystem::equivalent(input, options.csv, absent),
            "--csv would replace {}, which is the input", input);
  }
  check_writable(options.csv);
}

}  // namespace

int bench(const Options& options) {
  if (!options.csv.empty()) check_output(options);
  Runtime runtime;
  jit::Device& device = *runtime.state().dispatcher(nullptr).device();
  device.require_timer();
  const std::optional<Config> chosen = options.parsed_config();
  const Config* config = chosen ? &*chosen : nullptr;

  int status = 0;
  Table table({"workload", "peer", "us", "tflops", "gb_per_s", "first_call_ms", "host_us"});
  const bool all_ran = for_each_trial(
      runtime, options.workloads, "tools/nereid/workloads.csv", true,
      [&](const Workload& workload, Trial& trial) {
        const double first_call = host_microseconds([&] {
          trial.launch(config, 0, nullptr);
          runtime.synchronize();
        });
        if (const Accuracy accuracy = trial.check(config); !accuracy.passed()) {
          tell("nereid: {} is wrong, and was not timed: {}", workload.name, to_string(accuracy));
          status = exit_check_failed;
          return;
        }
        std::this_thread::sleep_for(150ms);  // The card recovers from its power limit.
        const bool is_alone = workload.op == "step" || workload.op == "linear";
        const double us = is_alone ? time_between_kernels(runtime, trial, config)
                                   : autotune::time_trial(device, trial, config);
        // The table waits for the last workload, and a run that is cut short should leave its
        // times.
        tell("{}: {:.2f} us", workload.name, us);
        table.add({workload.name, "nereid", Figure{us, "{:.2f}"},
                   Figure{flops_of(workload) / us / 1e6, "{:.0f}"},
                   Figure{workload.bytes() / us / 1e3, "{:.0f}"},
                   Figure{first_call / 1e3, "{:.0f}"}, warm_call_time(runtime, trial, config, us)});
        auto* planned = dynamic_cast<PlannedTrial*>(&trial);
        if (planned == nullptr || !planned->has_plan()) return;
        const double plan_us = autotune::time_launches(
            device, 16, [&](std::size_t /*index*/, Stream stream) { planned->plan(stream); });
        table.add(
            {workload.name, "nereid-plan-per-step", Figure{plan_us, "{:.2f}"}, {}, {}, {}, {}});
      });
  table.print(options.json);
  if (!options.csv.empty()) {
    if (table.empty()) {
      tell("nereid: nothing was timed, so {} was not written", options.csv);
    } else {
      write_file(options.csv, table.csv());
    }
  }
  return all_ran ? status : exit_error;
}

}  // namespace nereid::cli
