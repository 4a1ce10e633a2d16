// The NEREID_* variables.
#include <cstdlib>
#include <map>
#include <optional>
#include <string>

#include "tests/harness/support.hpp"

namespace nereid::test {
namespace {

/// Changes variables until the end of a test.
class Environment {
 public:
  ~Environment() {
    for (const auto& [name, value] : before_) assign(name, value ? value->c_str() : nullptr);
  }

  /// A null value unsets it.
  RuntimeOptions with(const std::string& name, const char* value) {
    const char* old = std::getenv(name.c_str());
    before_.try_emplace(name, old == nullptr ? std::nullopt : std::optional<std::string>(old));
    assign(name, value);
    return RuntimeOptions::from_environment();
  }

 private:
  static void assign(const std::string& name, const char* value) {
    value == nullptr ? unsetenv(name.c_str()) : setenv(name.c_str(), value, 1);
  }

  std::map<std::string, std::optional<std::string>> before_;
};

TEST_SUITE_BEGIN("host");

TEST_CASE_FIXTURE(Environment, "environment: a switch is on, off, or an error") {
  for (const auto& [name, field] : {std::pair{"NEREID_INTERPRET", &RuntimeOptions::interpret},
                                    {"NEREID_AUTOTUNE", &RuntimeOptions::autotune},
                                    {"NEREID_ALWAYS_COMPILE", &RuntimeOptions::always_compile}}) {
    for (const char* on : {"1", "true", "ON", "Yes"}) CHECK(with(name, on).*field);
    for (const char* off : {"0", "False", "off", "no", ""}) CHECK(!(with(name, off).*field));
    CHECK(!(with(name, nullptr).*field));
  }
  check_error(ErrorCode::invalid_argument, {"NEREID_LOG is 'debug'", "1 or 0"},
              [&] { with("NEREID_LOG", "debug"); });
}

TEST_CASE_FIXTURE(Environment, "environment: the cache goes where the closest variable says") {
  with("NEREID_CACHE_DIR", "");
  with("XDG_CACHE_HOME", nullptr);
  CHECK(with("HOME", nullptr).cache_dir == "");
  CHECK(with("HOME", "/home/ada").cache_dir == "/home/ada/.cache/nereid");
  CHECK(with("XDG_CACHE_HOME", "relative").cache_dir == "/home/ada/.cache/nereid");
  CHECK(with("XDG_CACHE_HOME", "/caches").cache_dir == "/caches/nereid");
  CHECK(with("NEREID_CACHE_DIR", "my kernels").cache_dir == "my kernels");
  CHECK(Runtime().options().cache_dir == std::filesystem::current_path() / "my kernels");
}

TEST_CASE_FIXTURE(Environment, "environment: the cache's limit is a whole number of MiB") {
  CHECK(with("NEREID_CACHE_MAX_MIB", "").max_cache_bytes == RuntimeOptions{}.max_cache_bytes);
  CHECK(with("NEREID_CACHE_MAX_MIB", "8192").max_cache_bytes == std::uint64_t{8} << 30);
  CHECK(with("NEREID_CACHE_MAX_MIB", "0").max_cache_bytes == 0);
  for (const char* wrong : {"2G", "-1", "1.5"}) {
    check_error(ErrorCode::invalid_argument, {"NEREID_CACHE_MAX_MIB", wrong},
                [&] { with("NEREID_CACHE_MAX_MIB", wrong); });
  }
}

TEST_CASE_FIXTURE(Environment, "environment: it names the compilers") {
  CHECK(with("NEREID_HOST_COMPILER", "").host_compiler == "c++ -O1");
  CHECK(with("NEREID_HOST_COMPILER", "clang++ -O0").host_compiler == "clang++ -O0");
  CHECK(with("NEREID_NVRTC", "/opt/libnvrtc.so").nvrtc == "/opt/libnvrtc.so");
}

TEST_CASE_FIXTURE(Environment, "environment: it names the interpreter's chip") {
  with("NEREID_INTERPRET", nullptr);
  CHECK(with("NEREID_INTERPRET_CHIP", "").interpret_chip == "sm_90a");
  const RuntimeOptions chosen = with("NEREID_INTERPRET_CHIP", "sm_89:128");
  CHECK(chosen.interpret_chip == "sm_89:128");
  CHECK(!chosen.interpret);
}

TEST_CASE_FIXTURE(Environment, "environment: a runtime that is given options ignores it") {
  with("NEREID_AUTOTUNE", "1");
  CHECK(Runtime().options().autotune);
  CHECK(!Runtime(RuntimeOptions{}).options().autotune);
}

TEST_SUITE_END();

}  // namespace
}  // namespace nereid::test
