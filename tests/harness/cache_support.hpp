// A cache of made-up entries, so that most tests of the cache need no compiler.
#pragma once

#include <chrono>
#include <map>

#include "jit/cache_entry.hpp"
#include "tests/harness/command.hpp"

namespace nereid::test {

/// Its key is `digits`, padded with zeros.
[[nodiscard]] inline jit::CacheEntry made_up_entry(std::string digits,
                                                   std::size_t binary_bytes = 10) {
  digits.resize(32, '0');
  return {.key = digits,
          .kernel = "nereid_rope",
          .constants = "DTYPE=f16 HEAD_DIM=64",
          .arch = "sm_80",
          .source = "the source",
          .build = {"NVRTC 13.0", "0 bytes spill stores\nUsed 40 registers", "the ptx",
                    std::string(binary_bytes, 'b')},
          .shared_bytes = 512};
}

struct MadeUpCache : WithoutGpu {
  /// Writes an entry that was last used so long ago, and gives its path.
  std::filesystem::path put(const jit::CacheEntry& entry, std::chrono::hours ago = {}) const {
    const std::filesystem::path file =
        write("cache/kernels/" + entry.key + ".kernel", entry.serialise());
    backdate(file, ago);
    return file;
  }

  static void backdate(const std::filesystem::path& file, std::chrono::hours ago) {
    last_write_time(file, std::filesystem::file_time_type::clock::now() - ago);
  }

  /// The first two digits of each key that `cache list` prints.
  [[nodiscard]] Words listed(Words filter = {}) const {
    filter.insert(filter.begin(), {"cache", "list"});
    Words digits;
    for (const json& row : json_of(filter)) {
      digits.push_back(row["key"].get<std::string>().substr(0, 2));
    }
    return digits;
  }

  /// The content and the modification time of every file in the sandbox.
  [[nodiscard]] std::map<std::string, std::string> snapshot() const {
    std::map<std::string, std::string> files;
    for (const auto& file : std::filesystem::recursive_directory_iterator(path())) {
      if (!file.is_regular_file()) continue;
      files[file.path()] = std::to_string(file.last_write_time().time_since_epoch().count()) +
                           read_file(file).value_or("");
    }
    return files;
  }
};

}  // namespace nereid::test
