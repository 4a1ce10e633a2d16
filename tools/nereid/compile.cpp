#include <chrono>

#include "autotune/config.hpp"
#include "autotune/runtime_state.hpp"
#include "jit/gpu.hpp"
#include "jit/nvrtc.hpp"
#include "kernel_templates/untuned.hpp"
#include "support/fail.hpp"
#include "support/parallel.hpp"
#include "tools/nereid/commands.hpp"
#include "tools/nereid/table.hpp"

namespace nereid::cli {
namespace {

jit::Chip target_chip(Runtime& runtime, const std::string& arch) {
  if (!arch.empty()) return jit::Chip::named(arch);
  require(runtime.options().interpret || jit::driver_version() != 0,
          "there is no GPU to compile for; name one, as in --arch sm_90a");
  return runtime.state().dispatcher(nullptr).device()->chip();
}

}  // namespace

int compile(const Options& options) {
  Runtime runtime;
  const Workload shape = options.workloads.from_flags();
  const CatalogEntry& entry = catalog_entry(shape.op);
  const jit::Chip chip = target_chip(runtime, options.arch);
  const Config changes = options.parsed_config().value_or(Config{});
  std::vector<jit::KernelSpec> specs =
      entry.operation->distinct_specs(entry.keys(shape, {}), chip, [&](const autotune::Key& key) {
        return entry.operation->default_config(key, chip, changes);
      });
  for (jit::KernelSpec& spec : untuned_specs(shape)) specs.push_back(std::move(spec));

  const jit::Nvrtc nvrtc(chip, runtime.options().nvrtc,
                         options.arch.empty() ? jit::driver_version() : 0);
  jit::DiskCache& disk = runtime.state().disk();
  std::vector<std::vector<Table::Cell>> rows(specs.size());
  parallel_for(specs.size(), [&](std::size_t index) {
    const auto start = std::chrono::steady_clock::now();
    const auto [built, compiled] = disk.find_or_build(specs[index], nvrtc);
    const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;
    if (!disk.read(built.key))
      fail(ErrorCode::bad_file,
           "the kernel cannot be kept; set NEREID_CACHE_DIR to a writable folder");
    rows[index] = {built.key,
                   built.kernel,
                   built.arch,
                   compiled,
                   Figure{took.count()},
                   built.registers(),
                   built.spilled_bytes(),
                   static_cast<std::int64_t>(specs[index].shared_bytes),
                   built.constants};
  });

  Table table({"key", "kernel", "arch", "compiled", "ms", "registers", "spilled_bytes",
               "shared_bytes", "constants"});
  for (auto& row : rows) table.add(std::move(row));
  table.print(options.json);
  return 0;
}

}  // namespace nereid::cli
