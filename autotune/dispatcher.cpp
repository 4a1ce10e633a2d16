#include "autotune/dispatcher.hpp"

#include <algorithm>

#include "autotune/config.hpp"
#include "support/fail.hpp"
#include "support/parallel.hpp"

namespace nereid::autotune {
namespace {

auto* find_entry(auto& entries, const Operation& operation, const Key& key,
                 const Config* requested) {
  auto [at, end] = entries.equal_range(key.hash());
  at = std::find_if(at, end, [&](const auto& hashed) {
    const auto& entry = hashed.second;
    return entry.operation == &operation && entry.key == key &&
           (requested != nullptr ? entry.requested == *requested : !entry.requested);
  });
  return at == end ? nullptr : &at->second;
}

}  // namespace

Dispatcher::Dispatcher(Runtime& runtime, std::shared_ptr<jit::Device> device, jit::DiskCache& disk,
                       Log& log)
    : runtime_(runtime),
      options_(runtime.options()),
      log_(log),
      device_(std::move(device)),
      multiprocessors_(device_->info().multiprocessors),
      tunes_at_first_use_(options_.autotune && !options_.require_prepared &&
                          !device_->info().interpreted),
      kernels_(*device_, disk, log),
      records_(device_->info().interpreted ? "" : options_.cache_dir, device_->info().name, log) {
  if (options_.max_multiprocessors > 0) {
    multiprocessors_ = std::min(multiprocessors_, options_.max_multiprocessors);
  }
}

const Selection& Dispatcher::select(const Operation& operation, const Key& key,
                                    const Config* requested, Stream stream) {
  const Selection* known = find(operation, key, requested);
  if (tunes_at_first_use_ && requested == nullptr &&
      (known == nullptr || known->source == ConfigSource::shipped_default)) [[unlikely]] {
    tune_at_first_use(operation, key, stream);
    known = find(operation, key, requested);
  }
  if (known != nullptr) [[likely]]
    return *known;

  if (options_.require_prepared && !kernels_.is_loaded(resolve(operation, key, requested).spec)) {
    fail(
        ErrorCode::not_prepared,
        "{} has no kernel loaded for {}, and require_prepared is set. Call prepare for this shape, "
        "with limits that cover the call",
        operation.name(), to_string(key));
  }
  return load(operation, key, requested);
}

void Dispatcher::prepare(const Operation& operation, std::span<const Key> keys) {
  const std::vector<jit::KernelSpec> specs = operation.distinct_specs(
      keys, device_->chip(),
      [&](const Key& key) { return resolve(operation, key, nullptr).config; });
  parallel_for(specs.size(), [&](std::size_t index) { std::ignore = kernels_.get(specs[index]); });
}

Tuning Dispatcher::tune(const Operation& operation, const Key& key, Trial& trial) {
  device_->require_timer();
  Tuning tuning = search(operation, key, trial, *device_, kernels_, log_);
  const Candidate& best = tuning.candidates[tuning.best];
  std::exception_ptr unsaved;
  try {
    records_.store(operation.name(), key, best.config, best.microseconds);
  } catch (const Error&) {
    unsaved = std::current_exception();  // The record still holds for this process.
  }
  load(operation, key, nullptr);
  if (unsaved) std::rethrow_exception(unsaved);
  return tuning;
}

void Dispatcher::tune_at_first_use(const Operation& operation, const Key& key, Stream stream) {
  if (device_->is_capturing(stream)) return;
  const std::scoped_lock lock(tuning_);
  if (std::ranges::count(tuned_, std::pair(&operation, key)) != 0) return;
  tuned_.emplace_back(&operation, key);
  if (resolve(operation, key, nullptr).source == ConfigSource::tuning_record) return;
  try {
    tune(operation, key, *operation.trial(runtime_, key, stream));
  } catch (const Error& error) {
    // The call itself may still work, as when only the trial's tensors do not fit in memory.
    log_(LogTopic::warning, "tuning {} for {}: {}", operation.name(), to_string(key), error.what());
  }
}

const Selection* Dispatcher::find(const Operation& operation, const Key& key,
                                  const Config* requested) const {
  const std::shared_lock lock(mutex_);
  const Entry* entry = find_entry(entries_, operation, key, requested);
  return entry == nullptr ? nullptr : entry->selection;
}

Dispatcher::Resolved Dispatcher::resolve(const Operation& operation, const Key& key,
                                         const Config* requested) {
  const auto with = [&](const Config& changes, ConfigSource source) {
    const Config config = operation.default_config(key, device_->chip(), changes);
    return Resolved{config, source, operation.spec(key, config, device_->chip())};
  };
  if (requested != nullptr) return with(*requested, ConfigSource::caller);
  if (const auto recorded = records_.find(operation.name(), key)) {
    try {
      return with(*recorded, ConfigSource::tuning_record);
    } catch (const Error& error) {
      records_.ignore(operation.name(), key);
      log_(LogTopic::warning, "the record in {} for {} no longer fits, so the default is used: {}",
           records_.path().string(), to_string(key), error.what());
    }
  }
  return with({}, ConfigSource::shipped_default);
}

const Selection& Dispatcher::load(const Operation& operation, const Key& key,
                                  const Config* requested) {
  Resolved resolved = resolve(operation, key, requested);
  const jit::LoadedKernel& loaded = kernels_.get(resolved.spec);

  const std::scoped_lock lock(mutex_);
  const Selection& selection =
      selections_.emplace_back(Selection{std::move(resolved.config), resolved.source, &loaded});
  if (Entry* entry = find_entry(entries_, operation, key, requested)) {
    entry->selection = &selection;
  } else {
    const auto kept = requested != nullptr ? std::optional(*requested) : std::nullopt;
    entries_.emplace(key.hash(), Entry{&operation, key, kept, &selection});
  }
  return selection;
}

}  // namespace nereid::autotune
