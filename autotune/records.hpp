#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "nereid/config.hpp"
#include "nereid/key.hpp"
#include "support/log.hpp"

namespace nereid::autotune {

struct Record {
  Config config;
  double microseconds = 0;          ///< 0 if unknown.
  double default_microseconds = 0;  ///< The same.
  bool first_use = false;           ///< It is the best of a few candidates only.

  bool operator==(const Record&) const = default;
};

/// The best configs found for one GPU model, kept in `<cache dir>/records/<model>.yaml`.
class Records {
 public:
  /// A file that cannot be read costs a warning. With no `cache_dir`, records stay in memory.
  Records(const std::string& cache_dir, const std::string& gpu, Log& log);

  [[nodiscard]] std::optional<Record> find(const std::string& operation, const Key& key) const;
  /// Of the recorded keys with this shape that `may_serve` accepts, the one whose sizes are the
  /// fewest doublings away. The larger wins a tie.
  [[nodiscard]] std::optional<Key> nearest(const std::string& operation, const Key& key,
                                           const std::function<bool(const Key&)>& may_serve) const;

  /// Hides a record from `find`, and leaves it in the file. It stays `nearest` to what it was, so
  /// that a key gets the same config before and after.
  void ignore(const std::string& operation, const Key& key);

  /// Keeps the record in memory, then merges it into the file under a lock, so that concurrent
  /// tuners lose nothing. Throws, leaving the file as it is, if that cannot be read or written.
  void store(const std::string& operation, const Key& key, const Record& record);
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
  std::map<Subject, std::optional<Record>> records_;
};

/// Those of every GPU model in a cache, in order.
[[nodiscard]] std::vector<std::filesystem::path> record_files(const std::string& cache_dir);

/// The content of a record file that has passed its checks, on its way to another cache.
struct RecordText {
  std::string gpu;  ///< Empty if the file is.
  std::string text;

  /// `name` is for the messages.
  [[nodiscard]] static RecordText parse(std::string text, const std::string& name);
  [[nodiscard]] static RecordText read(const std::filesystem::path& path);

  struct Merge {
    std::int64_t added = 0;
    std::int64_t overruled = 0;  ///< The cache has another config for their key, and keeps it.
  };
  /// Adds the records that the cache lacks or has only from a first use, under the lock that tuners
  /// take.
  Merge merge_into(const std::string& cache_dir) const;
  /// Throws if the cache's file for this GPU cannot be parsed. Changes nothing.
  void check_mergeable(const std::string& cache_dir) const;
};

}  // namespace nereid::autotune
