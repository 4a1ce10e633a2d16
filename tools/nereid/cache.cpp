#include "autotune/runtime_state.hpp"
#include "support/fail.hpp"
#include "tools/nereid/commands.hpp"
#include "tools/nereid/table.hpp"

namespace nereid::cli {

int cache_list(const Options& options) {
  Runtime runtime;
  const jit::DiskCache& disk = runtime.state().disk();
  Table table(
      {"key", "kernel", "arch", "bytes", "registers", "spilled_bytes", "compiler", "constants"});
  for (const std::string& key : disk.keys()) {
    if (const auto entry = disk.read(key)) {
      table.add({key, entry->kernel, entry->arch,
                 static_cast<std::int64_t>(std::filesystem::file_size(disk.path_of(key))),
                 entry->registers(), entry->spilled_bytes(), entry->build.compiler,
                 entry->constants});
    } else {
      fmt::print(stderr, "nereid: entry {} is damaged, and will be rebuilt at its next use\n", key);
    }
  }
  table.print(options.json);
  return 0;
}

int cache_dump(const Options& options) {
  Runtime runtime;
  const jit::DiskCache& disk = runtime.state().disk();
  const std::vector<std::string> keys = disk.keys(options.key);
  require(!keys.empty(), "no cache entry has a key that starts with '{}'; see nereid cache list",
          options.key);
  require(keys.size() == 1, "{} keys start with '{}'; give more digits", keys.size(), options.key);
  const auto entry = disk.read(keys[0]);
  if (!entry)
    fail(ErrorCode::bad_file, "entry {} is damaged, and will be rebuilt at its next use", keys[0]);
  require(options.part == "source" || !entry->build.ptx.empty(),
          "entry {} is for the interpreter, so it has only --source", keys[0]);
  require(!options.json || options.part != "cubin", "a cubin is not text, so leave out --json");

  const std::string* content = &entry->source;
  if (options.part != "source")
    content = options.part == "ptx" ? &entry->build.ptx : &entry->build.binary;
  if (options.json) {
    Table table({"key", options.part});
    table.add({entry->key, *content});
    table.print_as_record(true);
  } else {
    std::fwrite(content->data(), 1, content->size(), stdout);
  }
  return 0;
}

}  // namespace nereid::cli
