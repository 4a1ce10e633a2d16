#include "autotune/dispatcher.hpp"

#include <algorithm>
#include <climits>

#include "autotune/config.hpp"
#include "support/fail.hpp"
#include "support/parallel.hpp"

namespace nereid::autotune {
namespace {

auto* find_entry(auto& entries, const Operation& operation, const Key& key,
                 const Config* requested) {
  auto [at, end] = entries.equal_range(key.hash());
  at = std::find_if(
      at, end, [&](const auto& hashed) { return hashed.second.is_for(operation, key, requested); });
  return at == end ? nullptr : &at->second;
}

/// What is quickest on a whole GPU need not be on a part of it, so each size of part has records of
/// its own.
std::string name_in_records(const jit::Device& device) {
  const DeviceInfo& info = device.info();
  return device.is_partition()
             ? fmt::format("{} with {} multiprocessors", info.name, info.multiprocessors)
             : info.name;
}

}  // namespace

std::optional<Key> nearest_record(const Records& records, const Operation& operation,
                                  const Key& key, const Chip& chip) {
  return records.nearest(operation.name(), operation.recorded(key), [&](const Key& other) {
    return operation.treats_alike(key, other, chip);
  });
}

Dispatcher::Dispatcher(Runtime& runtime, std::uint64_t context, std::shared_ptr<jit::Device> device,
                       jit::DiskCache& disk, Log& log)
    : runtime_(runtime),
      options_(runtime.options()),
      log_(log),
      context_(context),
      device_(std::move(device)),
      chip_(device_->chip()),
      tunes_at_first_use_(options_.autotune && !options_.require_prepared &&
                          !device_->info().interpreted),
      kernels_(*device_, disk, log),
      records_(device_->info().interpreted ? "" : options_.cache_dir, name_in_records(*device_),
               log) {
  const int most = options_.max_multiprocessors > 0 ? options_.max_multiprocessors : INT_MAX;
  chip_.multiprocessors = std::min(device_->info().multiprocessors, most);
}

const Selection& Dispatcher::select_anew(const Operation& operation, const Key& key,
                                         const Config* requested, const MakeTrial& make_trial,
                                         Stream stream) {
  const bool awaits_tuning =
      requested == nullptr && tune_at_first_use(operation, key, make_trial, stream);
  const Selection* known = find(operation, key, requested);
  if (known != nullptr && known->kernel_ != nullptr) return *known;

  if (options_.require_prepared && !kernels_.is_loaded(resolve(operation, key, requested).spec)) {
    fail(
        ErrorCode::not_prepared,
        "{} has no kernel loaded for {}, and require_prepared is set. Call prepare for this shape, "
        "with limits that cover the call",
        operation.name(), to_string(key));
  }
  return load(operation, key, requested, known != nullptr ? known->awaits_tuning_ : awaits_tuning);
}

void Dispatcher::prepare(const Operation& operation, std::span<const Key> keys) {
  std::vector<jit::KernelSpec> specs;
  do {
    specs = operation.distinct_specs(keys, chip_, [&](const Key& key) {
      const Resolved resolved = resolve(operation, key, nullptr);
      std::vector configs = {resolved.config};
      if (resolved.source != ConfigSource::shipped_default) return configs;
      for (const Estimate* each : operation.shortlist(key, chip_).estimates)
        configs.push_back(each->config);
      return configs;
    });
    parallel_for(specs.size(),
                 [&](std::size_t index) { std::ignore = kernels_.get(specs[index]); });
  } while (std::ranges::any_of(specs, [&](const auto& spec) { return outgrows_context(spec); }));
}

Tuning Dispatcher::tune(const Operation& operation, const Key& key, Trial& trial) {
  Tuning tuning =
      compile_and_tune(operation, key, trial, {untried(operation.candidates(key, chip_))});
  load(operation, key, nullptr, false);
  return tuning;
}

Tuning Dispatcher::compile_and_tune(const Operation& operation, const Key& key, Trial& trial,
                                    Search plan) {
  device_->require_timer();
  // A trial may be smaller than the call that it stands for, but must run the same kernels.
  const Key tried = trial.key();
  require(std::ranges::is_permutation(operation.recorded(key).constants(),
                                      operation.recorded(tried).constants()),
          "the trial has another shape: {}", to_string(tried));
  parallel_for(plan.candidates.size(), [&](std::size_t index) {
    Candidate& candidate = plan.candidates[index];
    candidate.dropped = build_failure(kernels_, operation.spec(key, candidate.config, chip_));
  });
  // The record will be for the trial's sizes, so it must not be slower than their default.
  const Config usual = operation.default_config(tried, chip_);
  if (std::ranges::count(plan.candidates, usual, &Candidate::config) == 0)
    plan.candidates.push_back({usual});
  return tune(operation, trial, std::move(plan));
}

Tuning Dispatcher::tune(const Operation& operation, Trial& trial, Search plan) {
  const Key key = trial.key();
  const bool first_use = plan.first_use;
  Tuning tuning = search(operation, trial, std::move(plan), *device_, kernels_, log_);
  const Candidate& usual = tuning.candidates[0];
  const Candidate& best = tuning.candidates[tuning.best];
  std::exception_ptr unsaved;
  try {
    records_.store(operation.name(), operation.recorded(key),
                   {best.config, best.microseconds, usual.dropped.empty() ? usual.microseconds : 0,
                    first_use});
  } catch (const Error&) {
    unsaved = std::current_exception();  // The record still holds for this process.
  }
  load(operation, key, nullptr, false);
  if (unsaved) std::rethrow_exception(unsaved);
  return tuning;
}

std::optional<Record> Dispatcher::own_record(const Operation& operation, const Key& key) {
  std::ignore = resolve(operation, key, nullptr);  // It sets aside a record that does not fit.
  return records_.find(operation.name(), operation.recorded(key));
}

bool Dispatcher::tune_at_first_use(const Operation& operation, const Key& key,
                                   const MakeTrial& make_trial, Stream stream) {
  if (!tunes_at_first_use_ || !operation.has_several_configs()) return false;
  if (!make_trial || device_->is_capturing(stream)) return true;
  const std::scoped_lock lock(tuning_);
  const Selection* known = find(operation, key, nullptr);
  if (known != nullptr && !known->awaits_tuning_) return false;
  try {
    const auto trial = own_record(operation, key) ? nullptr : make_trial(runtime_, key, stream);
    if (trial && !own_record(operation, trial->key())) {
      std::vector<Config> configs = operation.first_use_candidates(key, chip_);
      // A nearby record's kernel has passed its check, and may beat all of these.
      const Config nearby = resolve(operation, key, nullptr).config;
      if (std::ranges::count(configs, nearby) == 0) configs.push_back(nearby);
      compile_and_tune(operation, key, *trial, {.candidates = untried(configs), .first_use = true});
    }
  } catch (const Error& error) {
    // The call itself may still work, as when only the trial's tensors do not fit in memory.
    log_(LogTopic::warning, "tuning {} for {}: {}", operation.name(), to_string(key), error.what());
  }
  keep(operation, key, nullptr, resolve(operation, key, nullptr), nullptr, false);
  return false;
}

const Selection* Dispatcher::find_by_hash(const Operation& operation, const Key& key,
                                          const Config* requested) const {
  const std::shared_lock lock(mutex_);
  const Entry* entry = find_entry(entries_, operation, key, requested);
  if (entry == nullptr) return nullptr;
  recent_for(operation).store(entry, std::memory_order_release);
  return entry->selection_for(key);
}

bool Dispatcher::outgrows_context(const jit::KernelSpec& spec) {
  return spec.cluster_blocks > 1 && kernels_.is_loaded(spec) &&
         spec.cluster_blocks > kernels_.get(spec).kernel->largest_cluster();
}

Dispatcher::Resolved Dispatcher::resolve(const Operation& operation, const Key& key,
                                         const Config* requested) {
  for (Chip chip = chip_;;) {
    Resolved resolved = resolve_on(chip, operation, key, requested);
    if (!outgrows_context(resolved.spec)) return resolved;
    chip.largest_cluster = kernels_.get(resolved.spec).kernel->largest_cluster();
  }
}

Dispatcher::Resolved Dispatcher::resolve_on(const Chip& chip, const Operation& operation,
                                            const Key& key, const Config* requested) {
  const auto with = [&](const Key& sized, const Config& changes, ConfigSource source) {
    const Config config = operation.default_config(sized, chip, changes);
    return Resolved{config, source, operation.spec(sized, config, chip)};
  };
  if (requested != nullptr) return with(key, *requested, ConfigSource::caller);
  const std::optional<Key> nearest = nearest_record(records_, operation, key, chip);
  if (const auto record = nearest ? records_.find(operation.name(), *nearest) : std::nullopt;
      nearest && record) {
    try {
      return with(key, record->config, ConfigSource::tuning_record);
    } catch (const Error& error) {
      // A config may be refused for these sizes alone.
      if (succeeds([&] { return with(*nearest, record->config, ConfigSource::tuning_record); }))
        return with(key, {}, ConfigSource::shipped_default);
      records_.ignore(operation.name(), *nearest);
      log_(LogTopic::warning, "the record in {} for {} no longer fits, so the default is used: {}",
           records_.path().string(), to_string(*nearest), error.what());
    }
  }
  return with(key, {}, ConfigSource::shipped_default);
}

const Selection& Dispatcher::load(const Operation& operation, const Key& key,
                                  const Config* requested, bool awaits_tuning) {
  for (;;) {
    Resolved resolved = resolve(operation, key, requested);
    const jit::LoadedKernel& loaded = kernels_.get(resolved.spec);
    if (!outgrows_context(resolved.spec))
      return keep(operation, key, requested, std::move(resolved), &loaded, awaits_tuning);
  }
}

const Selection& Dispatcher::keep(const Operation& operation, const Key& key,
                                  const Config* requested, Resolved resolved,
                                  const jit::LoadedKernel* loaded, bool awaits_tuning) {
  Selection made(key);
  made.dispatcher_ = this;
  made.device_ = device_.get();
  made.signature_ = &operation.signature();
  made.kernel_ = loaded != nullptr ? loaded->kernel.get() : nullptr;
  made.context_ = context_;
  made.multiprocessors_ = multiprocessors();
  made.blocks_per_multiprocessor_ = resolved.spec.blocks_per_multiprocessor;
  if (loaded != nullptr) made.largest_cluster_ = loaded->kernel->largest_cluster();
  made.awaits_tuning_ = awaits_tuning;
  made.settings_.assign(resolved.config.constants.begin(), resolved.config.constants.end());
  made.choice_ = {loaded != nullptr ? loaded->info : KernelInfo{}, std::move(resolved.config),
                  resolved.source};
  made.constants_ = std::move(resolved.spec.constants);

  const std::scoped_lock lock(mutex_);
  const Selection& selection = selections_.emplace_back(std::move(made));
  Entry* entry = find_entry(entries_, operation, key, requested);
  if (entry == nullptr) {
    const auto kept = requested != nullptr ? std::optional(*requested) : std::nullopt;
    const Shortlist list = kept ? Shortlist() : operation.shortlist(key, chip_);
    entry = &entries_
                 .emplace(std::piecewise_construct, std::tuple(key.hash()),
                          std::tuple(operation.serial(), key, kept, list))
                 ->second;
  }
  if (resolved.source != ConfigSource::shipped_default)
    std::ranges::fill(entry->selections, &selection);
  entry->selections[entry->shortlist.quickest(key.exact_sizes())] = &selection;
  return selection;
}

}  // namespace nereid::autotune
