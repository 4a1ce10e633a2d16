#include "tools/nereid/tune_supervisor.hpp"

#include <algorithm>

#include "tools/nereid/tune_progress.hpp"

namespace nereid::cli {
namespace {

using Cause = TuningEnd::Cause;
using Clock = Child::Clock;
using Kind = Child::Event::Kind;
using Status = Job::Status;
using Step = Report::Step;

Clock::time_point in_seconds(double seconds) {
  return Clock::now() + std::chrono::ceil<Clock::duration>(std::chrono::duration<double>(seconds));
}

class Supervisor {
 public:
  Supervisor(TuningRun& run, const TuneOptions& options)
      : run_(run),
        timeout_(options.timeout_seconds),
        end_of_budget_(in_seconds(options.budget_seconds)) {}

  TuningEnd supervise() {
    while (goes_on()) watch_a_worker();
    return end_;
  }

 private:
  [[nodiscard]] bool goes_on() const {
    return end_.cause == Cause::finished &&
           std::ranges::count(run_.jobs, Status::pending, &Job::status) != 0;
  }

  void watch_a_worker() {
    Child worker([&](const Child::Send& send) { work_on(run_, send); });
    last_ = {};
    while (goes_on()) {
      // Starting CUDA, compiling and filling tensors are slow on a busy machine.
      const double patience = last_.step == Step::candidate ? timeout_ : std::max(timeout_, 300.0);
      const Child::Event event =
          worker.next(std::min(in_seconds(patience), end_of_budget_), interrupts_);
      if (event.kind == Kind::line) {
        Report report = Report::from_line(event.text);
        if (report.step == Step::crash) return blame(report.text);
        take(std::move(report));
      }
      if (event.kind == Kind::ended) return blame(event.text);
      if (event.kind == Kind::interrupt) {
        end_.cause = Cause::interrupted;
      } else if (goes_on() && Clock::now() >= end_of_budget_) {
        end_.cause = Cause::out_of_time;
      } else if (event.kind == Kind::silence) {
        return blame(fmt::format("it did not finish in {} s; --timeout allows more", patience));
      }
    }
  }

  void take(Report report) {
    last_ = std::move(report);
    if (last_.step == Step::give_up) give_up(last_.text);
    if (last_.step == Step::start) end_.records = last_.text;
    // If the compiler then crashes, the next worker compiles one by one, which shows the culprit.
    if (last_.step == Step::compile) run_.planned = true;
    if (last_.step == Step::workload || last_.step == Step::candidate) {
      run_.jobs[last_.index] = last_.job;
      if (last_.job.status != Status::pending) progress_.show_end_of(last_.index);
    }
    progress_.show(last_);
  }

  /// Each case leaves less for the next worker to do, so the run ends.
  void blame(const std::string& reason) {
    Job& job = run_.jobs[last_.step == Step::compile ? 0 : last_.index];
    if (last_.step == Step::start) {
      give_up(reason);
    } else if (last_.step == Step::candidate) {
      job.candidates[last_.candidate].dropped = reason;
    } else if (last_.step == Step::workload && job.status == Status::pending) {
      job.status = Status::failed;
      job.reason = reason;
      progress_.show_end_of(last_.index);
    }
  }

  void give_up(const std::string& reason) {
    end_.cause = Cause::failed;
    end_.failure = reason;
  }

  TuningRun& run_;
  double timeout_;
  Clock::time_point end_of_budget_;
  Interrupts interrupts_;
  TuningProgress progress_{run_};
  Report last_;
  TuningEnd end_{Cause::finished, "", ""};
};

}  // namespace

TuningEnd supervise(TuningRun& run, const TuneOptions& options) {
  return Supervisor(run, options).supervise();
}

}  // namespace nereid::cli
