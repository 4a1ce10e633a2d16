#include "tests/harness/support.hpp"

#include <filesystem>
#include <string>

#include "jit/gpu.hpp"

namespace nereid::test {

bool on_gpu() {
  static const bool found =
      !RuntimeOptions::from_environment().interpret && jit::driver_version() != 0;
  return found;
}

doctest::skip needs_hopper() {
  const Chip chip =
      on_gpu() ? jit::open_gpu(nullptr, {})->chip() : Chip::named(options().interpret_chip);
  return {!chip.has_wgmma()};
}

std::filesystem::path program_folder() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path();
}

RuntimeOptions options() {
  RuntimeOptions chosen = RuntimeOptions::from_environment();
  chosen.cache_dir = program_folder().parent_path() / "test-cache";
  chosen.interpret = !on_gpu();
  chosen.autotune = false;
  return chosen;
}

Runtime& runtime() {
  static Runtime shared(options());
  return shared;
}

Runtime& interpreter() {
  static Runtime shared({.cache_dir = options().cache_dir, .interpret = true});
  return shared;
}

void check_words(std::string_view text, std::initializer_list<std::string_view> words) {
  for (const std::string_view word : words) {
    CHECK_MESSAGE(text.find(word) != std::string::npos, "'", std::string(word),
                  "' is missing from: ", std::string(text));
  }
}

void check_error(ErrorCode code, std::initializer_list<std::string_view> words,
                 const std::function<void()>& call) {
  try {
    call();
    FAIL_CHECK("no error was thrown; one was expected with: ", std::string(*words.begin()));
  } catch (const Error& error) {
    CHECK_MESSAGE(error.code() == code, std::string(error.what()));
    check_words(error.what(), words);
  }
}

void check_accuracy(const Accuracy& accuracy) {
  CHECK_MESSAGE(accuracy.passed(), to_string(accuracy));
}

}  // namespace nereid::test
