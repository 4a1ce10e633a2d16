// The subcommands that remove kernels.
#include <map>

#include "autotune/runtime_state.hpp"
#include "support/fail.hpp"
#include "support/text.hpp"
#include "tools/nereid/commands.hpp"
#include "tools/nereid/table.hpp"

namespace nereid::cli {
namespace {

int prune_and_report(Runtime& runtime, const jit::DiskCache::Bounds& bounds, bool json) {
  const jit::DiskCache::Pruning done = runtime.state().disk().prune(bounds);
  Table table({"removed_entries", "removed_drafts", "freed_bytes", "kept_bytes"});
  table.add({done.entries, done.drafts, static_cast<std::int64_t>(done.freed_bytes),
             static_cast<std::int64_t>(done.kept_bytes)});
  table.print_as_record(json);
  return 0;
}

using Units = std::map<std::string, double>;

/// Negative unless the text is a number and then one of the units.
double amount_of(const std::string& text, const Units& units) {
  const std::size_t end = std::min(text.find_first_not_of("0123456789."), text.size());
  const auto unit = units.find(ascii_lower_case(std::string(trimmed(text.substr(end)))));
  return unit == units.end() ? -1 : parse_number(text.substr(0, end)).value_or(-1) * unit->second;
}

}  // namespace

std::uint32_t parse_age(const std::string& text) {
  const double seconds =
      amount_of(text, {{"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}, {"w", 604800}});
  require(seconds >= 0 && seconds <= UINT32_MAX,
          "--older-than takes a number and s, m, h, d or w, as in 30d, up to a century; not '{}'",
          text);
  return static_cast<std::uint32_t>(seconds);
}

std::uint64_t parse_size(const std::string& text) {
  Units units = {{"", 1}, {"b", 1}};
  double unit = 1;
  for (const std::string prefix : {"k", "m", "g", "t", "p"}) {
    unit *= 1024;
    for (const char* ending : {"", "b", "i", "ib"}) units[prefix + ending] = unit;
  }
  const double bytes = amount_of(text, units);
  // A bare 1.5 has surely lost its unit, and would empty the cache.
  const bool lacks_unit = parse_number(text) && text.find('.') != std::string::npos;
  require(bytes >= 0 && bytes <= 0x1p60 && !lacks_unit,
          "--max-size takes bytes, or a number and K, M or G, as in 1.5G; not '{}'", text);
  return static_cast<std::uint64_t>(bytes);
}

int cache_prune(const Options& options) {
  Runtime runtime;
  jit::DiskCache::Bounds bounds{.bytes = options.cache.max_bytes};
  if (const std::uint64_t cap = runtime.options().max_cache_bytes; !bounds.bytes && cap != 0) {
    bounds.bytes = cap;
  }
  if (const auto seconds = options.cache.max_idle_seconds) bounds.idle.emplace(*seconds);
  return prune_and_report(runtime, bounds, options.json);
}

int cache_clear(const Options& options) {
  Runtime runtime;
  return prune_and_report(runtime, {.bytes = 0}, options.json);
}

}  // namespace nereid::cli
