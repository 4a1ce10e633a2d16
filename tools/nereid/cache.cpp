// The subcommands that inspect the cache. None of them changes it.
#include "tools/nereid/cache.hpp"

#include <algorithm>

#include <fmt/chrono.h>

#include "autotune/runtime_state.hpp"
#include "support/dtype.hpp"
#include "support/fail.hpp"
#include "support/text.hpp"
#include "tools/nereid/commands.hpp"
#include "tools/nereid/messages.hpp"
#include "tools/nereid/table.hpp"

namespace nereid::cli {
namespace {

using File = jit::DiskCache::File;

std::string damage_message(const File& file) {
  return fmt::format("entry {} is damaged or unreadable, and will be rebuilt at its next use",
                     file.key);
}

std::string last_use_of(const File& file) {
  return fmt::format("{:%FT%TZ}", fmt::gmtime(std::chrono::system_clock::to_time_t(file.last_use)));
}

std::vector<std::string> summary_columns() {
  return {"key",          "kernel", "arch",     "registers", "spilled_bytes",
          "shared_bytes", "bytes",  "last_use", "constants"};
}

std::vector<Table::Cell> summary_of(const File& file, const jit::CacheEntry& entry) {
  return {entry.key,
          entry.kernel,
          entry.arch,
          entry.registers(),
          entry.spilled_bytes(),
          static_cast<std::int64_t>(entry.shared_bytes),
          static_cast<std::int64_t>(file.bytes),
          last_use_of(file),
          entry.constants};
}

std::pair<File, jit::CacheEntry> only_entry(const jit::DiskCache& disk, const std::string& prefix) {
  const std::vector<File> files = disk.files(ascii_lower_case(prefix));
  require(!files.empty(), "no cache entry has a key that starts with '{}'; see nereid cache list",
          prefix);
  require(files.size() == 1, "{} keys start with '{}'; give more digits", files.size(), prefix);
  auto entry = disk.read(files[0].key);
  if (!entry) throw Error(ErrorCode::bad_file, damage_message(files[0]));
  return {files[0], std::move(*entry)};
}

std::string part_of(const jit::CacheEntry& entry, std::string_view part) {
  if (part == "source") return entry.source;
  require(!entry.build.ptx.empty(), "entry {} is for the interpreter, so it has only --source",
          entry.key);
  if (part == "ptx") return entry.build.ptx;
  return part == "sass" ? disassemble(entry.build.binary) : entry.build.binary;
}

/// DTYPE=bfloat16 is listed as DTYPE=bf16, and CAUSAL=true as CAUSAL=1.
std::string as_listed(const std::string& word) {
  const std::string name = word.substr(0, word.find('=') + 1);
  const std::string value = word.substr(name.size());
  if (const auto dtype = find_dtype(value)) return fmt::format("{}{}", name, *dtype);
  if (const auto number = parse_setting(value)) return fmt::format("{}{}", name, *number);
  return word;
}

}  // namespace

bool CacheFilter::passes(const jit::CacheEntry& entry) const {
  const std::string words = fmt::format(" {} ", entry.constants);
  const auto is_set = [&](const std::string& word) {
    return words.find(fmt::format(" {} ", as_listed(word))) != std::string::npos;
  };
  return entry.kernel.find(kernel) != std::string::npos && entry.arch.starts_with(arch) &&
         std::ranges::all_of(constants, is_set) && (!spills || entry.spilled_bytes() != 0);
}

void for_each_entry(const jit::DiskCache& disk, const CacheFilter& filter,
                    const std::function<void(const File&, jit::CacheEntry&)>& visit) {
  for (const std::string& word : filter.constants) {
    require(word.find('=') != std::string::npos,
            "--constant takes NAME=VALUE, as in HEAD_DIM=128, not '{}'", word);
  }
  for (const File& file : disk.files()) {
    if (auto entry = disk.read(file.key)) {
      if (filter.passes(*entry)) visit(file, *entry);
    } else if (std::filesystem::exists(file.path)) {  // It may have been evicted meanwhile.
      tell("nereid: {}", damage_message(file));
    }
  }
}

int cache_list(const Options& options) {
  Runtime runtime;
  Table table(summary_columns());
  for_each_entry(
      runtime.state().disk(), options.cache.filter,
      [&](const File& file, const jit::CacheEntry& entry) { table.add(summary_of(file, entry)); });
  table.print(options.json);
  return 0;
}

int cache_show(const Options& options) {
  Runtime runtime;
  const auto [file, entry] = only_entry(runtime.state().disk(), options.cache.key);
  std::vector<std::string> columns = summary_columns();
  std::vector<Table::Cell> cells = summary_of(file, entry);
  columns.insert(columns.end(), {"path", "binary_bytes", "compiler", "log"});
  cells.insert(cells.end(), {file.path.string(), std::ssize(entry.build.binary),
                             entry.build.compiler, entry.build.log});
  Table table(columns);
  table.add(cells);
  table.print_as_record(options.json);
  return 0;
}

int cache_dump(const Options& options) {
  Runtime runtime;
  const std::string& part = options.cache.part;
  require(!options.json || part != "cubin", "a cubin is not text, so leave out --json");
  const jit::CacheEntry entry = only_entry(runtime.state().disk(), options.cache.key).second;
  const std::string content = part_of(entry, part);
  if (options.json) {
    Table table({"key", part});
    table.add({entry.key, content});
    table.print_as_record(true);
  } else {
    std::fwrite(content.data(), 1, content.size(), stdout);
  }
  return 0;
}

int cache_stats(const Options& options) {
  Runtime runtime;
  const RuntimeOptions& chosen = runtime.options();
  const std::vector<File> files = runtime.state().disk().files();
  std::int64_t bytes = 0;
  for (const File& file : files) bytes += static_cast<std::int64_t>(file.bytes);
  using Cell = Table::Cell;
  Table table(
      {"cache_dir", "entries", "bytes", "max_bytes", "oldest_use", "newest_use", "record_files"});
  table.add(
      {chosen.cache_dir, std::ssize(files), bytes,
       chosen.max_cache_bytes == 0 ? Cell() : static_cast<std::int64_t>(chosen.max_cache_bytes),
       files.empty() ? Cell() : last_use_of(files.front()),
       files.empty() ? Cell() : last_use_of(files.back()),
       std::ssize(autotune::record_files(chosen.cache_dir))});
  table.print_as_record(options.json);
  return 0;
}

int cache_verify(const Options& options) {
  Runtime runtime;
  const jit::DiskCache& disk = runtime.state().disk();
  const std::string& folder = runtime.options().cache_dir;
  require(!folder.empty(), "there is no folder to verify; set NEREID_CACHE_DIR");
  require(std::filesystem::is_directory(folder), "there is no folder {} to verify", folder);
  Table damaged({"path", "problem"});
  int failures = 0;
  const auto report = [&](const std::filesystem::path& path, const std::string& problem) {
    damaged.add({path.string(), problem});
    ++failures;
  };
  const std::vector<File> entries = disk.files();
  for (const File& file : entries) {
    if (!disk.read(file.key) && std::filesystem::exists(file.path)) {
      report(file.path, damage_message(file));
    }
  }
  const auto records = autotune::record_files(folder);
  for (const std::filesystem::path& path : records) {
    try {
      std::ignore = autotune::RecordText::read(path);
    } catch (const Error& error) {
      report(path, error.what());
    }
  }
  if (failures != 0 || options.json) damaged.print(options.json);
  tell("nereid: entries: {}, record files: {}, damaged: {}", entries.size(), records.size(),
       failures);
  return failures == 0 ? 0 : exit_check_failed;
}

}  // namespace nereid::cli
