#include <algorithm>
#include <chrono>
#include <deque>

#include "autotune/config.hpp"
#include "autotune/runtime_state.hpp"
#include "jit/gpu.hpp"
#include "jit/nvrtc.hpp"
#include "support/fail.hpp"
#include "support/parallel.hpp"
#include "tools/nereid/commands.hpp"
#include "tools/nereid/messages.hpp"
#include "tools/nereid/table.hpp"

namespace nereid::cli {
namespace {

Chip target_chip(Runtime& runtime, const std::string& arch) {
  if (!arch.empty()) return Chip::named(arch);
  require(runtime.options().interpret || jit::driver_version() != 0,
          "there is no GPU to compile for; name one, as in --arch sm_90a");
  return runtime.state().dispatcher(nullptr).device()->chip();
}

void check_kept(const jit::DiskCache& disk, const std::string& key) {
  if (disk.read(key)) return;
  fail(ErrorCode::bad_file,
       "a kernel cannot be kept; set NEREID_CACHE_DIR to a writable folder, or raise "
       "NEREID_CACHE_MAX_MIB");
}

/// Collects, each once, the kernels that a runtime on one chip may ask for.
class NeededKernels {
 public:
  /// `changes` are applied to the default configs, and stand in for records.
  NeededKernels(const RuntimeOptions& options, const Chip& chip,
                const std::optional<Config>& changes)
      : chip_(chip), changes_(changes.value_or(Config{})) {
    if (changes) return;
    // A record file does not name its architecture, so those of all GPUs are taken.
    Log log(options.log);
    for (const std::filesystem::path& file : autotune::record_files(options.cache_dir)) {
      const std::string gpu = autotune::RecordText::read(file).gpu;
      if (!gpu.empty()) records_.emplace_back(options.cache_dir, gpu, log);
    }
  }

  void add(const Workload& workload) {
    const CatalogEntry& entry = catalog_entry(workload.op);
    const std::vector<Key> keys = entry.keys(workload, {});
    // A model's workloads mostly differ in their lengths alone.
    if (std::ranges::count(seen_, std::pair(workload.op, keys)) != 0) return;
    seen_.emplace_back(workload.op, keys);
    // A shape's kernels differ in their settings, so the changes need suit only some of them.
    const auto takes_changes = [&](const Key& key) {
      return autotune::succeeds([&] {
        return entry.operation->spec(key, entry.operation->default_config(key, chip_, changes_),
                                     chip_);
      });
    };
    const bool is_selective = changes_ != Config{} && std::ranges::any_of(keys, takes_changes);
    for (const Key& key : keys) {
      if (is_selective && !takes_changes(key)) continue;
      add(*entry.operation, key, changes_);
      add_recorded(*entry.operation, key);
      // Which of them a call takes also depends on the GPU's count of multiprocessors.
      for (const Config& config : entry.operation->modelled_configs(key, chip_)) {
        if (changes_ == Config{}) add(entry.operation->spec(key, config, chip_));
      }
    }
    for (const jit::KernelSpec& spec : untuned_specs(workload, chip_)) add(spec);
  }

  /// What no kernel serves on this chip is left out, since the engine may never ask for it.
  void add_model(std::vector<Workload> workloads) {
    for (Workload& workload : workloads) {
      // A model's file does not say whether its engine shares prefixes.
      workload.features.find_prefixes = workload.op == "paged";
      try {
        add(workload);
      } catch (const Error& error) {
        if (error.code() != ErrorCode::unsupported) throw;
        tell("nereid: skipped {}: {}", workload.name, error.what());
      }
    }
    require(!specs_.empty(), "no kernel serves this model");
  }

  [[nodiscard]] const std::vector<jit::KernelSpec>& specs() const { return specs_; }

 private:
  void add_recorded(const autotune::Operation& operation, const Key& key) {
    for (autotune::Records& records : records_) {
      const auto nearest = autotune::nearest_record(records, operation, key, chip_);
      const auto record = nearest ? records.find(operation.name(), *nearest) : std::nullopt;
      if (!nearest || !record) continue;
      try {
        add(operation, key, record->config);
      } catch (const Error& error) {
        records.ignore(operation.name(), *nearest);
        tell("nereid: skipped a record of {}: {}", records.path().string(), error.what());
      }
    }
  }

  void add(const autotune::Operation& operation, const Key& key, const Config& changes) {
    add(operation.spec(key, operation.default_config(key, chip_, changes), chip_));
  }

  void add(const jit::KernelSpec& spec) {
    if (std::ranges::count(specs_, spec) == 0) specs_.push_back(spec);
  }

  Chip chip_;
  Config changes_;
  std::deque<autotune::Records> records_;
  std::vector<std::pair<std::string, std::vector<Key>>> seen_;
  std::vector<jit::KernelSpec> specs_;
};

}  // namespace

int compile(const Options& options) {
  const WorkloadChoice& choice = options.workloads;
  require(!choice.shape.op.empty() || !choice.model.empty(),
          "name an operation, such as flash, or give --model config.json");
  Runtime runtime;
  const Chip chip = target_chip(runtime, options.arch);
  NeededKernels needed(runtime.options(), chip, options.parsed_config());
  if (choice.model.empty()) {
    for (const Workload& workload : by_kernel({choice.from_flags()})) needed.add(workload);
  } else {
    needed.add_model(by_kernel(chosen_workloads(choice, "")));
  }
  const std::vector<jit::KernelSpec>& specs = needed.specs();

  const jit::Nvrtc nvrtc(chip, runtime.options().nvrtc,
                         options.arch.empty() ? jit::driver_version() : 0);
  jit::DiskCache& disk = runtime.state().disk();
  std::vector<std::vector<Table::Cell>> rows(specs.size());
  parallel_for(specs.size(), [&](std::size_t index) {
    const auto start = std::chrono::steady_clock::now();
    const auto [built, compiled] = disk.find_or_build(specs[index], nvrtc);
    const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;
    check_kept(disk, built.key);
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
  // The last kernels may have evicted the first.
  for (const auto& row : rows) check_kept(disk, std::get<std::string>(row.front()));

  Table table({"key", "kernel", "arch", "compiled", "ms", "registers", "spilled_bytes",
               "shared_bytes", "constants"});
  for (auto& row : rows) table.add(std::move(row));
  table.print(options.json);
  return 0;
}

}  // namespace nereid::cli
