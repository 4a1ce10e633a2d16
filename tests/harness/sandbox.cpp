#include "tests/harness/sandbox.hpp"

#include "tests/harness/support.hpp"

namespace nereid::test {

RuntimeOptions Sandbox::options() {
  RuntimeOptions chosen = test::options();
  chosen.cache_dir = cache_dir();
  chosen.always_compile = false;
  chosen.log = [this](LogTopic topic, std::string_view message) {
    if (topic == LogTopic::warning) warnings.emplace_back(message);
  };
  return chosen;
}

std::string Sandbox::write(const std::filesystem::path& name, std::string_view content) const {
  const std::filesystem::path file = path() / name;
  create_private_directories(file.parent_path());
  write_file(file, content);
  return file;
}

ProcessResult Sandbox::run(const std::string& program, const Words& arguments,
                           const Words& variables) const {
  Words words = {"env",
                 "NEREID_CACHE_DIR=" + cache_dir().string(),
                 on_gpu() ? "NEREID_INTERPRET=0" : "NEREID_INTERPRET=1",
                 "NEREID_AUTOTUNE=0",
                 "NEREID_ALWAYS_COMPILE=0",
                 "NEREID_LOG=0"};
  words.insert(words.end(), variables.begin(), variables.end());
  words.push_back(program_folder() / program);
  words.insert(words.end(), arguments.begin(), arguments.end());
  return run_process(words);
}

}  // namespace nereid::test
