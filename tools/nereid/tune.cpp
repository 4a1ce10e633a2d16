#include <algorithm>
#include <array>

#include "autotune/records.hpp"
#include "support/fail.hpp"
#include "support/text.hpp"
#include "tools/nereid/commands.hpp"
#include "tools/nereid/messages.hpp"
#include "tools/nereid/table.hpp"
#include "tools/nereid/tune_supervisor.hpp"

namespace nereid::cli {
namespace {

using autotune::Candidate;
using Cause = TuningEnd::Cause;
using Status = Job::Status;

/// Taking them round-robin gives each shard some of the large ones.
std::vector<Workload> share_of(const std::vector<Workload>& all, std::string_view shard) {
  const std::size_t slash = shard.find('/');
  const auto number = parse_integer<unsigned>(shard.substr(0, slash)).value_or(0);
  const auto count = parse_integer<unsigned>(shard.substr(slash + 1)).value_or(0);
  require(slash != std::string_view::npos && number >= 1 && number <= count,
          "--shard takes I/N with I from 1 to N, as in 2/8, not '{}'", shard);
  std::vector<Workload> share;
  for (std::size_t index = number - 1; index < all.size(); index += count)
    share.push_back(all[index]);
  return share;
}

bool has_time(const Candidate& candidate) {
  return candidate.dropped.empty() && candidate.microseconds > 0;
}

Table::Cell time_of(const Candidate& candidate) {
  return has_time(candidate) ? Table::Cell(Figure{candidate.microseconds, "{:.2f}"})
                             : Table::Cell();
}

void add_rows(Table& table, const std::string& name, const Job& job, const Options& options) {
  const auto shown = [&](const std::string& reason) {
    return options.json ? reason : reason.substr(0, reason.find('\n'));
  };
  const auto add = [&](std::string status, const Candidate& candidate) {
    const Candidate& usual = job.candidates[0];
    const Table::Cell speedup =
        has_time(usual) && has_time(candidate)
            ? Table::Cell(Figure{usual.microseconds / candidate.microseconds, "{:.2f}"})
            : Table::Cell();
    table.add({name, std::move(status), time_of(usual), time_of(candidate), speedup,
               to_string(candidate.config), shown(candidate.dropped)});
  };
  constexpr std::array names = {"pending", "tuned", "recorded", "repeated", "skipped", "failed"};
  const std::string status = names.at(static_cast<std::size_t>(job.status));
  if (job.status == Status::tuned || job.status == Status::recorded) {
    add(status, job.candidates[job.best]);
  } else {
    table.add({name, status, {}, {}, {}, {}, shown(job.reason)});
  }
  for (std::size_t index = 0; index < job.candidates.size(); ++index) {
    if (!job.candidates[index].dropped.empty()) {
      add("dropped", job.candidates[index]);
    } else if (options.tuning.all_candidates && job.status == Status::tuned && index != job.best) {
      add("slower", job.candidates[index]);
    }
  }
}

int merge(const Options& options) {
  const std::string cache_dir = RuntimeOptions::from_environment().cache_dir;
  const std::vector<std::string>& files = options.tuning.merge;
  std::vector<autotune::RecordText> texts;
  for (const std::string& file : files) {
    const autotune::RecordText& text = texts.emplace_back(autotune::RecordText::read(file));
    require(!text.gpu.empty(), "{} holds no records", file);
    text.check_mergeable(cache_dir);
  }
  Table table({"file", "gpu", "added", "overruled"});
  for (std::size_t index = 0; index < files.size(); ++index) {
    const auto [added, overruled] = texts[index].merge_into(cache_dir);
    table.add({files[index], texts[index].gpu, added, overruled});
  }
  table.print(options.json);
  return 0;
}

}  // namespace

int tune(const Options& options) {
  if (!options.tuning.merge.empty()) return merge(options);
  const std::vector<Workload> all =
      by_kernel(chosen_workloads(options.workloads, "tools/nereid/workloads.csv"));
  require(!all.empty(), "there is no workload to tune");
  TuningRun run{share_of(all, options.tuning.shard), options.tuning.retune};
  const TuningEnd end = supervise(run, options.tuning);
  const auto count = [&](Status status) {
    return std::ranges::count(run.jobs, status, &Job::status);
  };

  if (end.cause != Cause::failed || count(Status::tuned) != 0) {
    Table table({"workload", "status", "default_us", "us", "speedup", "config", "reason"});
    for (std::size_t index = 0; index < run.jobs.size(); ++index)
      add_rows(table, run.workloads[index].name, run.jobs[index], options);
    table.print(options.json);
  }
  require(end.cause != Cause::failed, "{}", end.failure);
  require(run.jobs.empty() || count(Status::skipped) != std::ssize(run.jobs),
          "no workload could be run");
  if (count(Status::tuned) + count(Status::recorded) != 0)
    tell("The records are in {}", end.records);
  if (end.cause != Cause::finished) {
    tell("{} with {} of {} workloads left. Run it again{} to go on",
         end.cause == Cause::interrupted ? "Interrupted" : "The budget ran out",
         count(Status::pending), run.jobs.size(), run.retune ? " with --only" : "");
  }
  if (end.cause == Cause::interrupted) return exit_interrupted;
  return count(Status::failed) == 0 ? 0 : exit_error;
}

}  // namespace nereid::cli
