#include "tests/support.hpp"

#include <filesystem>
#include <string>

#include "jit/gpu.hpp"

namespace nereid::test {

bool on_gpu() {
  static const bool found =
      !RuntimeOptions::from_environment().interpret && jit::driver_version() != 0;
  return found;
}

RuntimeOptions options() {
  RuntimeOptions chosen = RuntimeOptions::from_environment();
  chosen.cache_dir =
      std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "test-cache";
  chosen.interpret = !on_gpu();
  chosen.autotune = false;
  return chosen;
}

Runtime& runtime() {
  static Runtime shared(options());
  return shared;
}

void check_error(ErrorCode code, std::initializer_list<std::string_view> words,
                 const std::function<void()>& call) {
  try {
    call();
    FAIL_CHECK("no error was thrown; one was expected with: ", std::string(*words.begin()));
  } catch (const Error& error) {
    const std::string message = error.what();
    INFO(message);
    CHECK(error.code() == code);
    for (const std::string_view word : words) {
      CHECK_MESSAGE(message.find(word) != std::string::npos, "missing: ", std::string(word));
    }
  }
}

void check_accuracy(const autotune::Accuracy& accuracy) {
  CHECK_MESSAGE(accuracy.passed(), to_string(accuracy));
}

}  // namespace nereid::test
