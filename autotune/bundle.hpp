#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "autotune/records.hpp"
#include "jit/cache_entry.hpp"

namespace nereid::autotune {

/// Kernels and tuning records, to be moved as one file.
///
/// It is a sealed file, whose fields alternate between a kind, "records" or "kernel", and the bytes
/// of such a file. It holds no paths: an import derives them from keys and GPU names.
struct Bundle {
  /// A bundle is handled in memory. This is twice the default limit of a cache.
  static constexpr std::uint64_t max_bytes = std::uint64_t{4} << 30;

  std::vector<RecordText> records;
  std::vector<jit::CacheEntry> kernels;
  /// Those in another release's entry format, which `parse` has left out.
  std::int64_t foreign_kernels = 0;

  [[nodiscard]] std::string serialise() const;
  /// Checks every part. `name` is for the messages.
  [[nodiscard]] static Bundle parse(std::string_view file, const std::string& name);
};

}  // namespace nereid::autotune
