#include "autotune/runtime_state.hpp"
#include "jit/gpu.hpp"
#include "jit/nvrtc.hpp"
#include "nereid/error.hpp"
#include "tools/nereid/commands.hpp"
#include "tools/nereid/table.hpp"

namespace nereid::cli {

int info(const Options& options) {
  Runtime runtime;
  std::vector<std::string> names;
  std::vector<Table::Cell> values;
  const auto add = [&](const char* name, Table::Cell value) {
    names.emplace_back(name);
    values.push_back(std::move(value));
  };
  add("version", std::string(version()));

  // What is missing is part of the report, not an error.
  try {
    const DeviceInfo device = runtime.device();
    add("device", device.name);
    add("arch", device.arch);
    add("multiprocessors", device.multiprocessors);
    if (const autotune::Records& records = runtime.state().dispatcher(nullptr).records();
        !records.path().empty()) {
      add("records_file", records.path().string());
      add("records", std::ssize(records));
    }
  } catch (const Error& error) {
    add("device", {});
    add("device_problem", std::string(error.what()));
  }
  const int driver = jit::driver_version();
  if (driver != 0) add("driver", fmt::format("CUDA {}.{}", driver / 1000, driver % 1000 / 10));
  try {
    add("compiler", jit::Nvrtc({}, runtime.options().nvrtc, driver).version());
  } catch (const Error& error) {
    add("compiler", {});
    add("compiler_problem", std::string(error.what()));
  }
  add("cache_dir", runtime.options().cache_dir);
  try {
    add("cached_kernels", std::ssize(runtime.state().disk().keys()));
  } catch (const std::filesystem::filesystem_error& error) {
    add("cached_kernels", {});
    add("cache_problem",
        fmt::format("cannot read {}: {}", error.path1().string(), error.code().message()));
  }

  Table table(names);
  table.add(values);
  table.print_as_record(options.json);
  return 0;
}

}  // namespace nereid::cli
