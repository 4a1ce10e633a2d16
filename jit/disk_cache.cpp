#include "jit/disk_cache.hpp"

#include <algorithm>

#include "nereid/error.hpp"
#include "support/files.hpp"

namespace nereid::jit {
namespace fs = std::filesystem;

constexpr std::string_view extension = ".kernel";

DiskCache::DiskCache(const RuntimeOptions& options, Log& log)
    : folder_(options.cache_dir.empty() ? "" : fs::absolute(options.cache_dir) / "kernels"),
      always_compile_(options.always_compile),
      log_(log) {}

DiskCache::Result DiskCache::find_or_build(const KernelSpec& spec, const Toolchain& toolchain) {
  if (!always_compile_) {
    if (auto entry = read(cache_key(toolchain.recipe(spec)))) return {std::move(*entry), false};
  }
  return build(spec, toolchain);
}

DiskCache::Result DiskCache::build(const KernelSpec& spec, const Toolchain& toolchain) {
  const Recipe recipe = toolchain.recipe(spec);
  CacheEntry entry{cache_key(recipe), spec.name,     to_string(spec.constants),
                   recipe.arch,       recipe.source, toolchain.build(recipe)};
  if (!folder_.empty()) {
    try {
      create_private_directories(folder_);
      replace_file(path_of(entry.key), entry.serialise());
    } catch (const Error& error) {
      if (!warned_.test_and_set()) {
        log_(LogTopic::warning, "{}. Kernels stay in memory; set NEREID_CACHE_DIR to keep them",
             error.what());
      }
    }
  }
  return {std::move(entry), true};
}

std::vector<std::string> DiskCache::keys(std::string_view prefix) const {
  std::vector<std::string> found;
  if (!fs::exists(folder_)) return found;
  for (const fs::path& path : fs::directory_iterator(folder_)) {
    std::string key = path.stem();
    if (path.extension() == extension && key.starts_with(prefix)) found.push_back(std::move(key));
  }
  std::ranges::sort(found);
  return found;
}

std::optional<CacheEntry> DiskCache::read(const std::string& key) const {
  if (folder_.empty()) return std::nullopt;
  try {
    auto entry = CacheEntry::parse(read_file(path_of(key)).value_or(""));
    return entry && entry->key == key ? std::move(entry) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

fs::path DiskCache::path_of(const std::string& key) const {
  return (folder_ / key).concat(extension);
}

}  // namespace nereid::jit
