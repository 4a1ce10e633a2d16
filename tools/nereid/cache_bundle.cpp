// The subcommands that move a cache as one file.
#include <unistd.h>

#include <fstream>
#include <set>

#include "autotune/bundle.hpp"
#include "autotune/runtime_state.hpp"
#include "support/fail.hpp"
#include "support/files.hpp"
#include "tools/nereid/commands.hpp"
#include "tools/nereid/interrupts.hpp"
#include "tools/nereid/messages.hpp"
#include "tools/nereid/table.hpp"

namespace nereid::cli {
namespace {

namespace fs = std::filesystem;

struct Interrupted : std::exception {};

void check_size(std::uint64_t bytes, const std::string& path) {
  require(bytes <= autotune::max_bundle_bytes,
          "{}: a bundle can have {} GiB at most; export in parts, with --arch or --kernel", path,
          autotune::max_bundle_bytes >> 30);
}

std::ifstream open_bundle(const std::string& path) {
  require(fs::exists(path), "there is no file {}", path);
  require(fs::is_regular_file(path), "{} is not a regular file", path);
  check_size(fs::file_size(path), path);
  std::ifstream file(path, std::ios::binary);
  const std::error_code cause(errno, std::generic_category());
  require(file.is_open(), "cannot open {}: {}", path, cause.message());
  return file;
}

/// Otherwise the last kernels of a bundle would evict its first.
void check_room(std::uint64_t bytes, const jit::DiskCache& disk) {
  require(bytes <= disk.assured_bytes(),
          "the bundle has {} bytes of kernels, and the cache is sure to keep only {}; raise "
          "NEREID_CACHE_MAX_MIB",
          bytes, disk.assured_bytes());
}

}  // namespace

int cache_export(const Options& options) try {
  Runtime runtime;
  const std::string& path = options.cache.bundle;
  require(!path.empty(), "the bundle needs a file name");
  require(!fs::exists(path) || fs::is_regular_file(path), "{} is not a regular file", path);

  std::vector<autotune::RecordText> records;
  for (const fs::path& file : autotune::record_files(runtime.options().cache_dir)) {
    records.push_back(autotune::RecordText::read(file));
  }
  const jit::DiskCache& disk = runtime.state().disk();
  // In the order of their keys, the same cache gives the same bytes, however it has been used.
  std::set<std::string> keys;
  if (!options.cache.records_only) {
    std::uint64_t bytes = 0;
    for_each_entry(disk, options.cache.filter, [&](const auto& file, const auto& /*entry*/) {
      check_size(bytes += file.bytes, path);
      keys.insert(file.key);
    });
  }
  require(!keys.empty() || !records.empty(), "there is nothing to export in {}",
          runtime.options().cache_dir);

  const Interrupts interrupts;  // So that Ctrl-C leaves no draft.
  std::int64_t bytes = 0;
  replace_file(fs::weakly_canonical(path), [&](const OpenFile& file) {
    autotune::write_bundle(file, records, [&](const autotune::TakeKernel& write) {
      for (const std::string& key : keys) {
        if (interrupts.take()) throw Interrupted();
        const auto entry = disk.read(key);
        if (!entry) fail(ErrorCode::bad_file, "entry {} has left the cache; export it again", key);
        write(*entry);
      }
    });
    bytes = lseek(file.descriptor(), 0, SEEK_END);
    check_size(bytes, path);
  });

  Table table({"file", "bytes", "kernels", "record_files"});
  table.add({path, bytes, std::ssize(keys), std::ssize(records)});
  table.print_as_record(options.json);
  return 0;
} catch (const Interrupted&) {
  tell("Interrupted. {} was not written", options.cache.bundle);
  return exit_interrupted;
}

int cache_import(const Options& options) {
  Runtime runtime;
  const std::string& cache_dir = runtime.options().cache_dir;
  require(!cache_dir.empty(), "there is no folder to import into; set NEREID_CACHE_DIR");
  jit::DiskCache& disk = runtime.state().disk();
  std::ifstream file = open_bundle(options.cache.bundle);
  const autotune::BundleReader bundle(file, options.cache.bundle);
  check_room(bundle.kernel_bytes, disk);
  for (const autotune::RecordText& records : bundle.records) records.check_mergeable(cache_dir);

  autotune::RecordText::Merge total;
  for (const autotune::RecordText& records : bundle.records) {
    const auto [added, overruled] = records.merge_into(cache_dir);
    total.added += added;
    total.overruled += overruled;
  }
  std::int64_t present = 0;
  std::int64_t added = 0;
  bundle.for_each_kernel([&](const jit::CacheEntry& entry) {
    // This machine's own build suits its driver. It is stored again, so that it counts as used.
    const auto own = disk.read(entry.key);
    ++(own ? present : added);
    disk.store(own ? *own : entry);
  });
  if (bundle.foreign_kernels != 0) {
    tell("nereid: skipped kernels in the format of another release: {}", bundle.foreign_kernels);
  }

  Table table(
      {"new_kernels", "present_kernels", "skipped_kernels", "new_records", "overruled_records"});
  table.add({added, present, bundle.foreign_kernels, total.added, total.overruled});
  table.print_as_record(options.json);
  return 0;
}

}  // namespace nereid::cli
