#include "tools/nereid/tune_worker.hpp"

#include <algorithm>
#include <atomic>

#include "autotune/runtime_state.hpp"
#include "nereid/error.hpp"
#include "operations/trials/catalog.hpp"
#include "support/parallel.hpp"

namespace nereid::cli {
namespace {

using Status = Job::Status;
using Step = Report::Step;

bool has_code(const std::exception& error, std::initializer_list<ErrorCode> codes) {
  const auto* known = dynamic_cast<const Error*>(&error);
  return known != nullptr && std::ranges::count(codes, known->code()) != 0;
}

bool ends_the_run(const std::exception& error) {
  return has_code(error, {ErrorCode::no_device, ErrorCode::no_compiler, ErrorCode::bad_file});
}

class Worker {
 public:
  Worker(Runtime& runtime, TuningRun& run, const Child::Send& send)
      : runtime_(runtime),
        dispatcher_(runtime.state().dispatcher(nullptr)),
        run_(run),
        send_(send) {}

  void work() {
    dispatcher_.device()->require_timer();
    dispatcher_.records().check_writable();
    send_(Report{.text = dispatcher_.records().path()}.to_line());
    if (!run_.planned) {
      for_each_pending(&Worker::plan);
      compile();
    }
    for_each_pending(&Worker::tune);
  }

 private:
  void report(std::size_t index) const {
    send_(Report{.step = Step::workload, .index = index, .job = run_.jobs[index]}.to_line());
  }

  void for_each_pending(void (Worker::*step)(std::size_t)) {
    for (std::size_t index = 0; index < run_.jobs.size(); ++index) {
      Job& job = run_.jobs[index];
      if (job.status != Status::pending) continue;
      report(index);
      try {
        (this->*step)(index);
      } catch (const std::exception& error) {
        if (in_candidate_ || ends_the_run(error)) throw;
        job.status = has_code(error, {ErrorCode::unsupported}) ? Status::skipped : Status::failed;
        job.reason = error.what();
      }
      report(index);
      // If the context is lost, the next workload must not take the blame.
      if (job.status != Status::pending) runtime_.synchronize();
    }
  }

  void plan(std::size_t index) {
    Job& job = run_.jobs[index];
    Workload workload = run_.workloads[index];
    workload.timed = false;
    const CatalogEntry& entry = catalog_entry(workload.op);
    const autotune::Operation& operation = *entry.operation;
    // Only a real call is sure to give the key that an engine's call will have.
    const auto trial = entry.trial(runtime_, workload, nullptr);
    const Key key = trial->key();
    job.key = fmt::format("{} {}", operation.name(), to_string(key));

    const std::size_t first = std::ranges::find(run_.jobs, job.key, &Job::key) - run_.jobs.begin();
    if (first != index) {
      job.status = Status::repeated;
      job.reason = "it shares its record with " + run_.workloads[first].name;
      return;
    }
    const auto record = dispatcher_.own_record(operation, key);
    if (record && !record->first_use && !run_.retune) {
      job.status = Status::recorded;
      job.candidates = {{{}, record->default_microseconds}, {record->config, record->microseconds}};
      job.best = 1;
      return;
    }
    const Chip& chip = dispatcher_.chip();
    job.candidates = autotune::untried(operation.candidates(key, chip));
    for (const autotune::Candidate& candidate : job.candidates) {
      jit::KernelSpec spec = operation.spec(key, candidate.config, chip);
      if (std::ranges::count(specs_, spec) == 0) specs_.push_back(std::move(spec));
    }
  }

  /// One workload's candidates would leave cores idle, and compiling later would disturb timings.
  void compile() {
    std::atomic<std::size_t> done = 0;
    const auto report_done = [&](std::size_t count) {
      send_(Report{.step = Step::compile, .index = count, .count = specs_.size()}.to_line());
    };
    report_done(0);
    parallel_for(specs_.size(), [&](std::size_t index) {
      // The search meets a failure again, and keeps it as the candidate's reason.
      std::ignore = autotune::build_failure(dispatcher_.kernels(), specs_[index]);
      report_done(++done);
    });
  }

  void tune(std::size_t index) {
    Job& job = run_.jobs[index];
    const CatalogEntry& entry = catalog_entry(run_.workloads[index].op);
    const auto trial = with_both_balances(run_.workloads[index], [&](const Workload& each) {
      return entry.trial(runtime_, each, nullptr);
    });
    const auto before = [&](std::size_t candidate) {
      in_candidate_ = true;
      send_(Report{.step = Step::candidate, .index = index, .job = job, .candidate = candidate}
                .to_line());
    };
    const auto after = [&](std::size_t candidate, const autotune::Candidate& result) {
      in_candidate_ = false;
      job.candidates[candidate] = result;
      report(index);
    };
    autotune::Tuning tuning =
        dispatcher_.tune(*entry.operation, *trial, {job.candidates, before, after});
    job.status = Status::tuned;
    job.candidates = std::move(tuning.candidates);
    job.best = tuning.best;
  }

  Runtime& runtime_;
  autotune::Dispatcher& dispatcher_;
  TuningRun& run_;
  const Child::Send& send_;
  std::vector<jit::KernelSpec> specs_;
  bool in_candidate_ = false;
};

}  // namespace

void work_on(TuningRun run, const Child::Send& send) {
  std::unique_ptr<Runtime> runtime;  // The reason goes out before a lost context is taken down.
  try {
    RuntimeOptions options = RuntimeOptions::from_environment();
    options.autotune = false;
    runtime = open_tuning_runtime(std::move(options));
    Worker(*runtime, run, send).work();
  } catch (const std::exception& error) {
    send(Report{.step = ends_the_run(error) ? Step::give_up : Step::crash, .text = error.what()}
             .to_line());
  }
}

}  // namespace nereid::cli
