#pragma once

#include <atomic>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "jit/cache_entry.hpp"
#include "support/log.hpp"

namespace nereid::jit {

/// Compiled kernels, one file each, as `<cache dir>/kernels/<key>.kernel`. A file is published by
/// rename, so racing processes need no lock.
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

  /// The keys that start with `prefix`, in order.
  [[nodiscard]] std::vector<std::string> keys(std::string_view prefix = "") const;
  /// Gives nothing if the entry is missing, unreadable or damaged.
  [[nodiscard]] std::optional<CacheEntry> read(const std::string& key) const;
  [[nodiscard]] std::filesystem::path path_of(const std::string& key) const;

 private:
  std::filesystem::path folder_;
  bool always_compile_;
  Log& log_;
  std::atomic_flag warned_;
};

}  // namespace nereid::jit
