// The `nereid cache` subcommands, and what they share.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "jit/disk_cache.hpp"

namespace nereid::cli {

struct Options;

/// An entry must pass every part that is set.
struct CacheFilter {
  std::string kernel;                  ///< A part of its name.
  std::string arch;                    ///< The start of it.
  std::vector<std::string> constants;  ///< NAME=VALUE words.
  bool spills = false;

  [[nodiscard]] bool passes(const jit::CacheEntry& entry) const;
};

struct CacheOptions {
  CacheFilter filter;
  std::string key;
  std::string part;  ///< Of an entry.
  std::string bundle;
  std::string triton;  ///< A cache of Triton's.
  bool records_only = false;
  std::optional<std::uint64_t> max_bytes;
  std::optional<std::uint32_t> max_idle_seconds;
};

/// Visits the entries that pass, least recently used first, and names damaged ones on standard
/// error.
void for_each_entry(
    const jit::DiskCache& disk, const CacheFilter& filter,
    const std::function<void(const jit::DiskCache::File&, jit::CacheEntry&)>& visit);

/// The values of --older-than in seconds, and of --max-size in bytes.
[[nodiscard]] std::uint32_t parse_age(const std::string& text);
[[nodiscard]] std::uint64_t parse_size(const std::string& text);

/// What nvdisasm or cuobjdump prints.
[[nodiscard]] std::string disassemble(std::string_view cubin);

int cache_list(const Options& options);
int cache_list_triton(const Options& options);
int cache_show(const Options& options);
int cache_dump(const Options& options);
int cache_stats(const Options& options);
int cache_verify(const Options& options);
int cache_prune(const Options& options);
int cache_clear(const Options& options);
int cache_export(const Options& options);
int cache_import(const Options& options);

}  // namespace nereid::cli
