// The one place that reads environment variables.
#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>

#include "nereid/runtime.hpp"
#include "support/fail.hpp"
#include "support/text.hpp"

namespace nereid {
namespace {

std::string text(const char* name) {
  const char* value = secure_getenv(name);
  return value == nullptr ? "" : value;
}

bool flag(const char* name) {
  const std::string value = text(name);
  const auto is = [&](const char* word) { return strcasecmp(value.c_str(), word) == 0; };
  if (std::ranges::any_of(std::array{"1", "true", "on", "yes"}, is)) return true;
  require(std::ranges::any_of(std::array{"", "0", "false", "off", "no"}, is),
          "{} is '{}'; set it to 1 or 0", name, value);
  return false;
}

std::string cache_dir() {
  if (auto chosen = text("NEREID_CACHE_DIR"); !chosen.empty()) return chosen;
  if (const auto caches = text("XDG_CACHE_HOME"); !caches.empty()) return caches + "/nereid";
  if (const auto home = text("HOME"); !home.empty()) return home + "/.cache/nereid";
  return "";
}

std::optional<std::uint64_t> mebibytes(const char* name) {
  const std::string value = text(name);
  if (value.empty()) return std::nullopt;
  const auto count = parse_integer<std::uint32_t>(value);
  require(count.has_value(), "{} is '{}'; set it to a whole number of MiB", name, value);
  return std::uint64_t{count.value_or(0)} << 20;
}

}  // namespace

RuntimeOptions RuntimeOptions::from_environment() {
  RuntimeOptions options;
  options.cache_dir = nereid::cache_dir();
  options.max_cache_bytes = mebibytes("NEREID_CACHE_MAX_MIB").value_or(options.max_cache_bytes);
  options.interpret = flag("NEREID_INTERPRET");
  if (auto compiler = text("NEREID_HOST_COMPILER"); !compiler.empty()) {
    options.host_compiler = std::move(compiler);
  }
  options.nvrtc = text("NEREID_NVRTC");
  options.autotune = flag("NEREID_AUTOTUNE");
  options.always_compile = flag("NEREID_ALWAYS_COMPILE");
  options.log = [all = flag("NEREID_LOG"), tuning = flag("NEREID_PRINT_AUTOTUNING")](
                    LogTopic topic, std::string_view message) {
    const bool warning = topic == LogTopic::warning;
    if (!all && !warning && !(tuning && topic == LogTopic::tuning)) return;
    std::fputs(fmt::format("nereid: {}{}\n", warning ? "warning: " : "", message).c_str(), stderr);
  };
  return options;
}

}  // namespace nereid
