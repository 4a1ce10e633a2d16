#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "jit/cache_entry.hpp"
#include "support/log.hpp"

namespace nereid::jit {

/// Compiled kernels, one file each, as `<cache dir>/kernels/<key>.kernel`. A file is published by
/// rename, so racing processes need no lock. Its modification time is its last use.
class DiskCache {
 public:
  DiskCache(const RuntimeOptions& options, Log& log);

  struct Result {
    CacheEntry entry;
    bool compiled = false;
  };
  /// Compiles if the entry is missing or damaged. A cache that cannot be written costs one warning.
  [[nodiscard]] Result find_or_build(const KernelSpec& spec, const Toolchain& toolchain);
  /// Compiles, and replaces the entry.
  [[nodiscard]] Result build(const KernelSpec& spec, const Toolchain& toolchain);

  /// Publishes an entry, and evicts others if the cache is then too large.
  void store(const CacheEntry& entry);
  /// The most that can be stored in a row with no part of it evicted.
  [[nodiscard]] std::uint64_t assured_bytes() const;

  // What follows counts as no use of an entry.

  struct File {
    std::filesystem::path path;
    std::string key;
    std::uint64_t bytes = 0;
    std::chrono::system_clock::time_point last_use;
  };
  /// The entries whose keys start with `prefix`, least recently used first.
  [[nodiscard]] std::vector<File> files(std::string_view prefix = "") const;
  /// Their keys, in order.
  [[nodiscard]] std::vector<std::string> keys(std::string_view prefix = "") const;
  /// Gives nothing if the entry is missing, unreadable or damaged.
  [[nodiscard]] std::optional<CacheEntry> read(const std::string& key) const;
  [[nodiscard]] std::filesystem::path path_of(const std::string& key) const;

  struct Bounds {
    std::optional<std::uint64_t> bytes{};
    std::optional<std::chrono::seconds> idle{};
  };
  struct Pruning {
    std::int64_t entries = 0;
    std::int64_t drafts = 0;
    std::uint64_t freed_bytes = 0;
    std::uint64_t kept_bytes = 0;
  };
  /// Removes abandoned drafts, and the least recently used entries until the rest are within the
  /// bounds. The entry with the key `spared` stays.
  Pruning prune(const Bounds& bounds, std::string_view spared = "");

 private:
  /// The files named by a key and then a suffix that `is_wanted`.
  [[nodiscard]] std::vector<File> scan(bool (*is_wanted)(std::string_view suffix)) const;

  std::filesystem::path folder_;
  std::uint64_t max_bytes_;
  bool always_compile_;
  Log& log_;
  std::atomic_flag warned_;
};

}  // namespace nereid::jit
