#include "jit/triton_cache.hpp"
#include "support/fail.hpp"
#include "tools/nereid/commands.hpp"
#include "tools/nereid/table.hpp"

namespace nereid::cli {

int cache_list_triton(const Options& options) {
  Table table({"key", "kernel", "arch", "bytes", "num_warps", "num_stages", "num_ctas",
               "shared_bytes", "signature", "refused"});
  for (const std::filesystem::path& cubin : jit::triton_cubins(options.cache.triton)) {
    const std::filesystem::path folder = cubin.parent_path();
    const std::string key = folder.filename();
    try {
      const auto entry = jit::TritonEntry::read(folder);
      table.add({key,
                 entry.spec.name,
                 fmt::format("sm_{}", entry.capability),
                 std::ssize(entry.cubin),
                 entry.spec.threads / 32,
                 entry.num_stages,
                 entry.spec.cluster_blocks,
                 static_cast<std::int64_t>(entry.spec.shared_bytes),
                 to_string(entry.signature),
                 {}});
    } catch (const Error& error) {
      table.add(
          {key, cubin.stem().string(), {}, {}, {}, {}, {}, {}, {}, std::string(error.what())});
    }
  }
  table.print(options.json);
  return 0;
}

}  // namespace nereid::cli
