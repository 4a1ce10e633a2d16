#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "nereid/export.h"

namespace nereid {

/// The tunable part of a kernel, in Triton's words. It changes the speed, not the meaning.
/// What is left out, or 0 in a named field, comes from the shipped default.
struct Config {
  std::map<std::string, int, std::less<>> constants{};  ///< Such as BLOCK_HEIGHT and BLOCK_WIDTH.
  int num_warps = 0;
  int num_stages = 0;
  int num_ctas = 0;  ///< The blocks of one thread-block cluster.
  int maxnreg = 0;

  /// One of its constants. An unknown name is an error.
  [[nodiscard]] int operator[](std::string_view name) const {
    // They are few, and most differ in length, so this beats the map's own search.
    for (const auto& [known, value] : constants) {
      if (name == known) return value;
    }
    fail_on_name(name);
  }
  bool operator==(const Config&) const = default;

 private:
  [[noreturn]] NEREID_API void fail_on_name(std::string_view name) const;
};

/// How many programs a launch has on each axis. A program is one block, or one cluster of them.
struct Grid {
  std::int64_t x = 1;
  std::int64_t y = 1;
  std::int64_t z = 1;
};

/// For example "BLOCK_HEIGHT=128 BLOCK_WIDTH=128 num_stages=2".
[[nodiscard]] NEREID_API std::string to_string(const Config& config);

/// A kernel that a `Runtime` has loaded.
struct KernelInfo {
  std::string name;
  std::string constants;    ///< All that it is specialised on, as "NAME=value" words.
  std::string key;          ///< Its entry in the disk cache, or its folder in Triton's.
  bool compiled = false;    ///< False if it came from the disk cache.
  double milliseconds = 0;  ///< What compiling and loading took.
};

enum class ConfigSource : std::uint8_t { shipped_default, tuning_record, caller };

/// What a call runs.
struct Choice {
  KernelInfo kernel;
  Config config;
  ConfigSource source = ConfigSource::shipped_default;
};

}  // namespace nereid
