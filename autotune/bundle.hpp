// Kernels and tuning records, to be moved as one file.
//
// It is a sealed file, whose fields alternate between a kind, "records" or "kernel", and the bytes
// of such a file. It holds no paths: an import derives them from keys and GPU names. One kernel at
// a time is in memory.
#pragma once

#include <cstdint>
#include <functional>
#include <istream>
#include <string>
#include <vector>

#include "autotune/records.hpp"
#include "jit/cache_entry.hpp"
#include "support/files.hpp"

namespace nereid::autotune {

/// Twice the default limit of a cache, and the most that every release reads.
constexpr std::uint64_t max_bundle_bytes = std::uint64_t{4} << 30;

using TakeKernel = std::function<void(const jit::CacheEntry&)>;

/// `give_kernels` passes each kernel to its argument.
void write_bundle(const OpenFile& file, const std::vector<RecordText>& records,
                  const std::function<void(const TakeKernel&)>& give_kernels);

class BundleReader {
 public:
  /// Checks every part. `name` is for the messages.
  BundleReader(std::istream& file, std::string name);

  void for_each_kernel(const TakeKernel& take) const;

  std::vector<RecordText> records;
  std::uint64_t kernel_bytes = 0;
  /// Those in another release's entry format, which are left out.
  std::int64_t foreign_kernels = 0;

 private:
  void for_each_part(
      const std::function<void(std::string_view kind, std::string_view content)>& take) const;
  [[noreturn]] void fail_as_damaged() const;

  std::istream& file_;
  std::string name_;
};

}  // namespace nereid::autotune
