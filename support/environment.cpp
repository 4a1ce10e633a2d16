// The one place that reads environment variables.
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>

#include "nereid/runtime.hpp"
#include "support/fail.hpp"
#include "support/files.hpp"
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

/// A relative one would take code from wherever the process was started.
std::string default_cache_dir() {
  if (auto caches = text("XDG_CACHE_HOME"); caches.starts_with('/')) return caches + "/nereid";
  if (auto home = text("HOME"); home.starts_with('/')) return home + "/.cache/nereid";
  return "";
}

/// Whether another user can write to the folder or, if it is missing, create it.
bool is_open_to_others(const std::filesystem::path& folder) {
  struct stat status{};
  if (stat(folder.c_str(), &status) != 0) {
    return folder.has_relative_path() && is_open_to_others(folder.parent_path());
  }
  return (status.st_uid != geteuid() && status.st_uid != 0) || (status.st_mode & S_IWOTH) != 0;
}

std::string cache_dir(const LogCallback& log) {
  if (auto chosen = text("NEREID_CACHE_DIR"); !chosen.empty()) return chosen;
  std::string folder = default_cache_dir();
  if (!is_open_to_others(folder)) return folder;
  try {
    create_private_directories(folder);  // In a home such as /tmp, before another user does.
    require(!is_open_to_others(folder), "another user can write to {}", folder);
    return folder;
  } catch (const Error& error) {
    log(LogTopic::warning,
        fmt::format("{}. Kernels stay in memory; set NEREID_CACHE_DIR to keep them", error.what()));
    return "";
  }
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
  options.max_cache_bytes = mebibytes("NEREID_CACHE_MAX_MIB").value_or(options.max_cache_bytes);
  options.interpret = flag("NEREID_INTERPRET");
  if (auto chip = text("NEREID_INTERPRET_CHIP"); !chip.empty()) {
    options.interpret_chip = std::move(chip);
  }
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
    std::fputs(fmt::format("nereid: {}{}\n", warning ? "warning: " : "", printable(message, "\n\t"))
                   .c_str(),
               stderr);
  };
  options.cache_dir = nereid::cache_dir(options.log);
  return options;
}

}  // namespace nereid
