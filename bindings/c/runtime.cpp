// Runtimes, configs and buffers.
#include <algorithm>
#include <string>

#include "autotune/config.hpp"
#include "bindings/c/convert.hpp"
#include "support/lasting.hpp"

using namespace nereid;
using namespace nereid::c;

namespace {

static_assert(NEREID_LOG_WARNING == static_cast<int>(LogTopic::warning) &&
              NEREID_LOG_KERNEL == static_cast<int>(LogTopic::kernel) &&
              NEREID_LOG_TUNING == static_cast<int>(LogTopic::tuning));

void set_switch(bool& option, std::string_view name, nereid_switch value) {
  require(value == 0 || value == NEREID_ON || value == NEREID_OFF,
          "{} must be NEREID_ON, NEREID_OFF or 0, but is {}", name, value);
  if (value != 0) option = value == NEREID_ON;
}

RuntimeOptions options_of(const nereid_runtime_options* changes) {
  RuntimeOptions options = RuntimeOptions::from_environment();
  if (changes == nullptr) return options;
  const nereid_runtime_options& in = sized("options", changes);
  if (in.cache_dir != nullptr) options.cache_dir = in.cache_dir;
  if (in.max_cache_bytes != nullptr) options.max_cache_bytes = *in.max_cache_bytes;
  if (in.host_compiler != nullptr) options.host_compiler = in.host_compiler;
  if (in.nvrtc != nullptr) options.nvrtc = in.nvrtc;
  if (in.interpret_chip != nullptr) options.interpret_chip = in.interpret_chip;
  set_switch(options.interpret, "interpret", in.interpret);
  set_switch(options.autotune, "autotune", in.autotune);
  set_switch(options.always_compile, "always_compile", in.always_compile);
  set_switch(options.require_prepared, "require_prepared", in.require_prepared);
  options.max_multiprocessors = or_default(in.max_multiprocessors, options.max_multiprocessors);
  if (in.log != nullptr) {
    options.log = [log = in.log, data = in.log_data](LogTopic topic, std::string_view message) {
      log(data, static_cast<nereid_log_topic>(topic), std::string(message).c_str());
    };
  }
  return options;
}

}  // namespace

const char* nereid_version() {
  static const auto& text = nereid::lasting<std::string>(version());
  return text.c_str();
}

nereid_status nereid_runtime_create(const nereid_runtime_options* options,
                                    nereid_runtime** runtime) {
  return create(runtime,
                [&] { return nereid_runtime{std::make_shared<Runtime>(options_of(options))}; });
}

void nereid_runtime_destroy(nereid_runtime* runtime) { delete runtime; }

nereid_status nereid_runtime_device(nereid_runtime* runtime, nereid_stream stream,
                                    nereid_device_info* info) {
  return guard([&] {
    nereid_device_info& out = given("info", info);
    const DeviceInfo device = runtime_of(runtime).device(stream);
    out = {{}, {}, device.multiprocessors, device.interpreted};
    device.name.copy(out.name, sizeof(out.name) - 1);
    device.arch.copy(out.arch, sizeof(out.arch) - 1);
  });
}

nereid_status nereid_runtime_synchronize(nereid_runtime* runtime, nereid_stream stream) {
  return guard([&] { runtime_of(runtime).synchronize(stream); });
}

nereid_status nereid_config_create(const nereid_setting* settings, int32_t count,
                                   nereid_config** config) {
  return create(config, [&] {
    nereid_config made;
    for (const auto& [name, value] : array("settings", settings, count))
      autotune::set(made.value, &given("a setting's name", name), value);
    return made;
  });
}

void nereid_config_destroy(nereid_config* config) { delete config; }

nereid_status nereid_buffer_create(nereid_runtime* runtime, nereid_dtype dtype,
                                   const int64_t* shape, int32_t rank, nereid_stream stream,
                                   nereid_buffer** buffer) {
  return create(buffer, [&] {
    const auto sizes = array("shape", shape, rank, Tensor::max_rank);
    return nereid_buffer{
        {runtime_of(runtime), dtype_of("a buffer", dtype), {sizes.begin(), sizes.end()}, stream}};
  });
}

void nereid_buffer_destroy(nereid_buffer* buffer) { delete buffer; }

nereid_status nereid_buffer_view(const nereid_buffer* buffer, nereid_tensor* view) {
  return guard([&] { given("view", view) = view_of(given("buffer", buffer).value.view()); });
}

nereid_status nereid_buffer_write(nereid_buffer* buffer, const double* values, int64_t count) {
  return guard([&] { given("buffer", buffer).value.write(array("values", values, count)); });
}

nereid_status nereid_buffer_read(const nereid_buffer* buffer, double* values, int64_t count) {
  return guard([&] {
    const Buffer& from = given("buffer", buffer).value;
    require(count == from.view().elements(), "a buffer of shape {} holds {} values, not {}",
            from.view().shape(), from.view().elements(), count);
    std::ranges::copy(from.read(), array("values", values, count).begin());
  });
}
