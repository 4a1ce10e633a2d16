#include "autotune/runtime_state.hpp"
#include "support/fail.hpp"
#include "tools/nereid/commands.hpp"
#include "tools/nereid/table.hpp"

namespace nereid::cli {

int tune(const Options& options) {
  Runtime runtime;
  autotune::Dispatcher& dispatcher = runtime.state().dispatcher(nullptr);
  dispatcher.device()->require_timer();
  dispatcher.records().check_writable();

  Table table({"workload", "default_us", "us", "best", "config", "dropped"});
  const bool all_ran = for_each_trial(
      runtime, options.workloads, "tools/nereid/workloads.csv", true,
      [&](const Workload& workload, autotune::Trial& trial) {
        const auto [candidates, best] =
            dispatcher.tune(*catalog_entry(workload.op).operation, trial.key(), trial);
        const auto time_of = [](const autotune::Candidate& candidate) {
          return candidate.dropped.empty() ? Table::Cell(Figure{candidate.microseconds, "{:.2f}"})
                                           : Table::Cell();
        };
        for (std::size_t index = 0; index < candidates.size(); ++index) {
          const autotune::Candidate& candidate = candidates[index];
          if (index != best && !options.all_candidates && candidate.dropped.empty()) continue;
          table.add({workload.name, time_of(candidates[0]), time_of(candidate), index == best,
                     to_string(candidate.config), candidate.dropped});
        }
        fmt::print(stderr, "tuned {} over {} candidates\n", workload.name, candidates.size());
      });
  table.print(options.json);
  fmt::print(stderr, "The records are in {}\n", dispatcher.records().path().string());
  return all_ran ? 0 : exit_error;
}

}  // namespace nereid::cli
