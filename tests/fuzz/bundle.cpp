// The input as a file, and as a bundle's parts. A bundle that passes is imported into a new cache.
#include "autotune/bundle.hpp"

#include <deque>
#include <sstream>

#include "jit/disk_cache.hpp"
#include "jit/sealed_file.hpp"
#include "nereid/error.hpp"
#include "support/files.hpp"
#include "tests/fuzz/harness.hpp"

namespace nereid::test {
namespace {

namespace fs = std::filesystem;

/// What follows the word "kernel" is taken for an entry's key.
std::string sealed(std::vector<std::string_view> fields) {
  std::deque<std::string> entries;
  for (std::size_t at = 1; at < fields.size(); at += 2) {
    if (fields[at - 1] != "kernel") continue;
    jit::CacheEntry entry;
    entry.key = fields[at];
    fields[at] = entries.emplace_back(entry.serialise());
  }
  return jit::seal("nereid bundle 1", fields);
}

void import_into(const autotune::BundleReader& bundle, const fs::path& cache) {
  Log log({});
  jit::DiskCache disk({.cache_dir = cache}, log);
  bundle.for_each_kernel([&](const jit::CacheEntry& entry) {
    disk.store(entry);
    expect(disk.read(entry.key).has_value(), "an imported kernel can be read");
  });
  for (const autotune::RecordText& records : bundle.records) {
    try {
      records.merge_into(cache);
    } catch (const Error&) {
      continue;  // As when two GPUs' names give one file name.
    }
    expect(records.merge_into(cache).added == 0, "a second import adds no record");
  }
  for (const fs::path& file : autotune::record_files(cache)) {
    std::ignore = autotune::RecordText::read(file);
  }
}

void read(std::string_view file) {
  std::istringstream stream{std::string(file)};
  std::optional<autotune::BundleReader> bundle;
  try {
    bundle.emplace(stream, "the input");
  } catch (const Error&) {
    return;
  }
  const ScratchDirectory scratch;
  const fs::path cache = scratch.path() / "home/user/cache";
  import_into(*bundle, cache);
  for (const fs::directory_entry& written : fs::recursive_directory_iterator(scratch.path())) {
    const fs::path folder = written.path().parent_path();
    expect(written.is_directory() || folder == cache / "kernels" || folder == cache / "records",
           "an import writes only inside the cache");
  }
}

}  // namespace

void fuzz(std::string_view input) {
  read(input);
  read(sealed(parts_of(input)));
}

}  // namespace nereid::test
