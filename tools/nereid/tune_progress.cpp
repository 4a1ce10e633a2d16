#include "tools/nereid/tune_progress.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "support/text.hpp"

namespace nereid::cli {
namespace {

using Status = Job::Status;
constexpr const char* erase_line = "\r\033[K";

}  // namespace

TuningProgress::TuningProgress(const TuningRun& run)
    : run_(run), on_terminal_(isatty(STDERR_FILENO) != 0) {}

TuningProgress::~TuningProgress() {
  if (on_terminal_) std::fputs(erase_line, stderr);
}

void TuningProgress::show(const Report& report) {
  if (report.step == Report::Step::compile && report.count != 0) {
    if (report.index == 0)
      print(fmt::format("compiling or loading {} kernels", report.count), true);
    print(fmt::format("{} of {} kernels", report.index, report.count), false);
  } else if (report.step == Report::Step::candidate) {
    if (!first_candidate_) first_candidate_ = Child::Clock::now();
    print(fmt::format("{} {:.28}: {} of {}{}", counter(), run_.workloads[report.index].name,
                      report.candidate + 1, report.job.candidates.size(), time_left()),
          false);
  }
}

void TuningProgress::show_end_of(std::size_t job) const {
  const Job& ended = run_.jobs[job];
  std::string result = ended.reason;
  if (ended.status == Status::recorded) result = "already recorded";
  if (ended.status == Status::tuned) {
    result = fmt::format("{:.2f} us, the best of {}", ended.candidates[ended.best].microseconds,
                         ended.candidates.size());
  }
  print(fmt::format("{} {}: {}{}", counter(), run_.workloads[job].name, result, time_left()), true);
}

std::string TuningProgress::counter() const {
  const auto pending = std::ranges::count(run_.jobs, Status::pending, &Job::status);
  return fmt::format("[{}/{}]", std::ssize(run_.jobs) - pending, run_.jobs.size());
}

std::string TuningProgress::time_left() const {
  // Operations with many candidates have quick ones, so workloads take about equally long.
  double done = 0;
  double left = 0;
  for (const Job& job : run_.jobs) {
    if (job.status == Status::tuned) ++done;
    if (job.status != Status::pending || job.candidates.empty()) continue;
    const auto tried = std::ranges::count_if(job.candidates, &autotune::Candidate::is_tried);
    const double share = static_cast<double>(tried) / static_cast<double>(job.candidates.size());
    done += share;
    left += 1 - share;
  }
  if (!first_candidate_ || done < 1 || left == 0) return "";
  const std::chrono::duration<double> spent = Child::Clock::now() - *first_candidate_;
  return fmt::format("; about {:.0f} s left", spent.count() * left / done);
}

void TuningProgress::print(std::string_view line, bool stays) const {
  if (stays || on_terminal_)
    fmt::print(stderr, "{}{}{}", on_terminal_ ? erase_line : "", printable(line, "\n\t"),
               stays ? "\n" : "");
}

}  // namespace nereid::cli
