#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <span>
#include <unordered_map>

#include "autotune/operation.hpp"
#include "autotune/records.hpp"
#include "autotune/tuner.hpp"
#include "jit/kernel_cache.hpp"
#include "jit/launch_memory.hpp"

namespace nereid::autotune {

/// The key of the record that serves a key: the nearest that the operation treats alike.
[[nodiscard]] std::optional<Key> nearest_record(const Records& records, const Operation& operation,
                                                const Key& key, const Chip& chip);

/// Takes a call on one device from its key to a kernel that is ready to launch.
class Dispatcher {
 public:
  Dispatcher(Runtime& runtime, std::uint64_t context, std::shared_ptr<jit::Device> device,
             jit::DiskCache& disk, Log& log);

  /// The caller's config if there is one, else this GPU's nearest record, else the shipped default.
  /// For a key that it has seen, this is one look-up. With no `make_trial`, it never tunes.
  [[nodiscard]] const Selection& select(const Operation& operation, const Key& key,
                                        const Config* requested, const MakeTrial& make_trial,
                                        Stream stream) {
    const Selection* known = find(operation, key, requested);
    return known != nullptr && known->kernel_ != nullptr && !known->awaits_tuning_
               ? *known
               : select_anew(operation, key, requested, make_trial, stream);
  }
  /// Loads, in parallel, what `select` would choose for these keys.
  void prepare(const Operation& operation, std::span<const Key> keys);
  void prepare(const Operation& operation, const Key& key, const Config& requested) {
    load(operation, key, &requested, false);
  }
  /// Finds the best config, records it, and uses it from then on.
  Tuning tune(const Operation& operation, const Key& key, Trial& trial);
  /// The same, among given candidates. The record is kept for the key that the trial really has.
  Tuning tune(const Operation& operation, Trial& trial, Search plan);
  /// The record of this very key, if it has one that still fits.
  [[nodiscard]] std::optional<Record> own_record(const Operation& operation, const Key& key);

  [[nodiscard]] std::uint64_t context() const { return context_; }
  [[nodiscard]] const std::shared_ptr<jit::Device>& device() const { return device_; }
  [[nodiscard]] jit::KernelCache& kernels() { return kernels_; }
  [[nodiscard]] jit::LaunchCounters& counters() { return counters_; }
  [[nodiscard]] jit::LaunchMemory& memory() { return memory_; }
  [[nodiscard]] const Records& records() const { return records_; }
  /// It has only the multiprocessors that a persistent kernel may fill.
  [[nodiscard]] const Chip& chip() const { return chip_; }
  [[nodiscard]] int multiprocessors() const { return chip_.multiprocessors; }

 private:
  struct Entry {
    Entry(std::uint64_t operation, const Key& key, std::optional<Config> requested, Shortlist list)
        : operation(operation),
          key(key),
          requested(std::move(requested)),
          shortlist(std::move(list)),
          selections(std::max<std::size_t>(shortlist.estimates.size(), 1)) {}

    [[nodiscard]] const Selection* selection_for(const Key& call) const {
      return selections[selections.size() == 1 ? 0 : shortlist.quickest(call.exact_sizes())];
    }

    [[nodiscard]] bool is_for(const Operation& called, const Key& wanted,
                              const Config* config) const {
      return operation == called.serial() && key == wanted &&
             (config != nullptr ? requested == *config : !requested);
    }

    std::uint64_t operation;  ///< Its serial number.
    Key key;
    std::optional<Config> requested;
    Shortlist shortlist;
    std::vector<std::atomic<const Selection*>> selections;  ///< For each on that list.
  };
  struct Resolved {
    Config config;
    ConfigSource source;
    jit::KernelSpec spec;
  };

  [[nodiscard]] const Selection* find(const Operation& operation, const Key& key,
                                      const Config* requested) const {
    const Entry* entry = recent_for(operation).load(std::memory_order_acquire);
    return entry != nullptr && entry->is_for(operation, key, requested)
               ? entry->selection_for(key)
               : find_by_hash(operation, key, requested);
  }
  [[nodiscard]] const Selection* find_by_hash(const Operation& operation, const Key& key,
                                              const Config* requested) const;
  [[nodiscard]] std::atomic<const Entry*>& recent_for(const Operation& operation) const {
    return recent_[operation.serial() % recent_.size()];
  }
  [[gnu::cold]] const Selection& select_anew(const Operation& operation, const Key& key,
                                             const Config* requested, const MakeTrial& make_trial,
                                             Stream stream);
  /// Only a loaded kernel can tell that the context has no room for its config's clusters. So the
  /// answer may change once its kernel is loaded.
  [[nodiscard]] Resolved resolve(const Operation& operation, const Key& key,
                                 const Config* requested);
  [[nodiscard]] Resolved resolve_on(const Chip& chip, const Operation& operation, const Key& key,
                                    const Config* requested);
  /// Whether the kernel is loaded, and has turned out to have too large a cluster.
  [[nodiscard]] bool outgrows_context(const jit::KernelSpec& spec);
  const Selection& load(const Operation& operation, const Key& key, const Config* requested,
                        bool awaits_tuning);
  /// Makes it the answer for its key from now on.
  const Selection& keep(const Operation& operation, const Key& key, const Config* requested,
                        Resolved resolved, const jit::LoadedKernel* loaded, bool awaits_tuning);
  Tuning compile_and_tune(const Operation& operation, const Key& key, Trial& trial, Search plan);
  /// Tunes, if that is due and possible now. Gives whether it is still due.
  [[nodiscard]] bool tune_at_first_use(const Operation& operation, const Key& key,
                                       const MakeTrial& make_trial, Stream stream);

  Runtime& runtime_;
  const RuntimeOptions& options_;
  Log& log_;
  std::uint64_t context_;
  std::shared_ptr<jit::Device> device_;
  Chip chip_;
  bool tunes_at_first_use_;
  jit::KernelCache kernels_;
  jit::LaunchCounters counters_{*device_};
  jit::LaunchMemory memory_{*device_, static_cast<std::size_t>(device_->info().multiprocessors)};
  Records records_;

  mutable std::shared_mutex mutex_;
  std::unordered_multimap<std::size_t, Entry> entries_;  // By the hash of the key.
  std::deque<Selection> selections_;                     // Callers hold references into it.
  // Each operation's last entry, by its serial. A model's layers repeat one key, and find it here
  // with no hash and no lock. Entries never move or leave.
  mutable std::array<std::atomic<const Entry*>, 128> recent_{};
  std::mutex tuning_;
};

}  // namespace nereid::autotune
