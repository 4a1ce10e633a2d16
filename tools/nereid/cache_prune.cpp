// The subcommands that remove kernels.
#include "autotune/runtime_state.hpp"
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

}  // namespace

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
