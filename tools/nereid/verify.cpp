#include "tools/nereid/commands.hpp"
#include "tools/nereid/table.hpp"

namespace nereid::cli {

int verify(const Options& options) {
  Runtime runtime;
  const std::optional<Config> config = options.parsed_config();
  WorkloadChoice choice = options.workloads;
  choice.model_lengths = Lengths::to_check;
  int status = 0;
  Table table({"workload", "device", "error", "limit", "faults", "passed"});
  const bool all_ran = for_each_trial(
      runtime, choice, "tools/nereid/verify.csv", false,
      [&](const Workload& workload, Trial& trial) {
        const Accuracy accuracy = trial.check(config ? &*config : nullptr);
        if (!accuracy.passed()) status = exit_check_failed;
        table.add({workload.name, runtime.device().name, Figure{accuracy.error, "{:.2e}"},
                   Figure{accuracy.limit, "{:.2e}"}, static_cast<std::int64_t>(accuracy.faults),
                   accuracy.passed()});
      });
  table.print(options.json);
  return all_ran ? status : exit_error;
}

}  // namespace nereid::cli
