#include "autotune/tuner.hpp"

#include <algorithm>
#include <chrono>
#include <thread>

#include "support/fail.hpp"
#include "support/median.hpp"

std::string nereid::to_string(const Accuracy& accuracy) {
  return fmt::format("error {:.2e} against a limit of {:.2e}, with {} faulty elements",
                     accuracy.error, accuracy.limit, accuracy.faults);
}

namespace nereid::autotune {
namespace {

/// Under sustained load a card lowers its clock, which would count against later candidates.
double time_rested(jit::Device& device, Trial& trial, const Config* config) {
  const auto start = std::chrono::steady_clock::now();
  const double microseconds = time_trial(device, trial, config);
  std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(
      2 * (std::chrono::steady_clock::now() - start), std::chrono::milliseconds(150)));
  return microseconds;
}

/// Why a candidate must be dropped, or nothing.
std::string fault_of(jit::Device& device, Trial& trial, const Config& config) {
  try {
    const Accuracy accuracy = trial.check(&config);
    return accuracy.passed() ? "" : to_string(accuracy);
  } catch (const Error& refusal) {
    try {
      device.synchronize(nullptr);
    } catch (const Error& crash) {
      // The context is lost, and every later candidate would take the blame.
      fail(crash.code(), "with {}, {}", to_string(config), crash.what());
    }
    return refusal.what();
  }
}

/// The default and the fastest few are timed again in turn, so that noise does not pick the winner.
std::size_t run_final(Search& plan, jit::Device& device, Trial& trial) {
  std::vector<Candidate>& candidates = plan.candidates;
  constexpr std::size_t finalist_count = 3;
  constexpr int repeats = 3;
  std::vector<Candidate*> finalists;
  for (Candidate& candidate : candidates) {
    if (candidate.dropped.empty()) finalists.push_back(&candidate);
  }
  std::ranges::stable_sort(finalists, {}, &Candidate::microseconds);
  finalists.resize(std::min(finalists.size(), finalist_count));
  if (candidates[0].dropped.empty() && std::ranges::count(finalists, candidates.data()) == 0) {
    finalists.push_back(candidates.data());
  }
  std::map<Candidate*, std::vector<double>> times;
  for (int repeat = 0; repeat < repeats; ++repeat) {
    for (Candidate* finalist : finalists) {
      const std::size_t index = finalist - candidates.data();
      plan.before(index);
      times[finalist].push_back(time_rested(device, trial, &finalist->config));
      plan.after(index, *finalist);
    }
  }
  for (Candidate* finalist : finalists) finalist->microseconds = median(times[finalist]);
  return *std::ranges::min_element(finalists, {}, &Candidate::microseconds) - candidates.data();
}

}  // namespace

double time_launches(jit::Device& device, std::size_t count,
                     const std::function<void(std::size_t, Stream)>& launch) {
  constexpr int warm_ups = 2;
  constexpr int replays = 10;
  const auto replay = device.capture([&](Stream stream) {
    for (std::size_t index = 0; index < count; ++index) launch(index, stream);
  });
  for (int i = 0; i < warm_ups; ++i) replay();
  std::vector<double> times(replays);
  std::ranges::generate(times, replay);
  return median(times) / static_cast<double>(count);
}

double time_trial(jit::Device& device, Trial& trial, const Config* config) {
  return time_launches(device, trial.copies(), [&](std::size_t copy, Stream stream) {
    trial.launch(config, copy, stream);
  });
}

std::vector<Candidate> untried(const std::vector<Config>& configs) {
  std::vector<Candidate> candidates;
  candidates.reserve(configs.size());
  for (const Config& config : configs) candidates.push_back({config});
  return candidates;
}

std::string build_failure(jit::KernelCache& kernels, const jit::KernelSpec& spec) {
  try {
    const int largest = kernels.get(spec).kernel->largest_cluster();
    return spec.cluster_blocks <= largest
               ? ""
               : fmt::format("a cluster can have {} blocks here", largest);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::no_compiler) throw;
    return error.what();
  }
}

Tuning search(const Operation& operation, Trial& trial, Search plan, jit::Device& device,
              jit::KernelCache& kernels, Log& log) {
  const Key key = trial.key();
  std::vector<Candidate>& candidates = plan.candidates;
  log(LogTopic::tuning, "tuning {} for {}: {} candidates", operation.name(), to_string(key),
      candidates.size());
  for (std::size_t index = 0; index < candidates.size(); ++index) {
    Candidate& candidate = candidates[index];
    if (!candidate.is_tried()) {
      plan.before(index);
      candidate.dropped =
          build_failure(kernels, operation.spec(key, candidate.config, device.chip()));
      if (candidate.dropped.empty()) candidate.dropped = fault_of(device, trial, candidate.config);
      if (candidate.dropped.empty())
        candidate.microseconds = time_rested(device, trial, &candidate.config);
      plan.after(index, candidate);
    }
    log(LogTopic::tuning, "  {}: {}", to_string(candidate.config),
        candidate.dropped.empty() ? fmt::format("{:.2f} us", candidate.microseconds)
                                  : "dropped: " + candidate.dropped);
  }
  if (std::ranges::none_of(candidates, &std::string::empty, &Candidate::dropped)) {
    fail(ErrorCode::device_failed, "no config of {} works for {}. The default: {}",
         operation.name(), to_string(key), candidates[0].dropped);
  }
  const std::size_t best = run_final(plan, device, trial);
  log(LogTopic::tuning, "best: {}", to_string(candidates[best].config));
  return {std::move(candidates), best};
}

}  // namespace nereid::autotune
