#pragma once

#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "autotune/key.hpp"
#include "nereid/config.hpp"
#include "support/log.hpp"

namespace nereid::autotune {

/// The best configs found for one GPU model, kept in `<cache dir>/records/<model>.yaml`.
class Records {
 public:
  /// A file that cannot be read costs a warning. With no `cache_dir`, records stay in memory.
  Records(const std::string& cache_dir, const std::string& gpu, Log& log);

  [[nodiscard]] std::optional<Config> find(const std::string& operation, const Key& key) const;

  /// Forgets a record in memory, and leaves it in the file.
  void ignore(const std::string& operation, const Key& key);

  /// Keeps the record in memory, then merges it into the file under a lock, so that concurrent
  /// tuners lose nothing. Throws, leaving the file as it is, if that cannot be read or written.
  void store(const std::string& operation, const Key& key, const Config& config,
             double microseconds);
  /// Throws what `store` would, so that no tuning is spent on a file that cannot take it.
  void check_writable() const;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::size_t size() const;

  /// A constant of 0 is left out, so records stay valid when a kernel gains a feature.
  struct Subject {
    std::string operation;
    std::map<std::string, std::string> shape;
    std::map<std::string, std::string> sizes;

    auto operator<=>(const Subject&) const = default;
  };

 private:
  std::string gpu_;
  std::filesystem::path path_;
  mutable std::mutex mutex_;
  std::map<Subject, Config> configs_;
};

}  // namespace nereid::autotune
