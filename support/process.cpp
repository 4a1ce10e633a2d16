#include "support/process.hpp"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <string_view>
#include <system_error>

namespace nereid {
namespace {

/// A sanitizer that is preloaded for the kernels' sake would fail the compiler for its own leaks.
std::vector<char*> environment_without_preloads() {
  std::vector<char*> variables;
  for (char** variable = environ; variable != nullptr && *variable != nullptr; ++variable) {
    if (!std::string_view(*variable).starts_with("LD_PRELOAD=")) variables.push_back(*variable);
  }
  variables.push_back(nullptr);
  return variables;
}

}  // namespace

ProcessResult run_process(std::vector<std::string> words,
                          std::initializer_list<const MemoryFile*> inherited) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  // Files in memory, unlike pipes, cannot fill up and stall the child.
  const MemoryFile output;
  const MemoryFile errors;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output.descriptor(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, errors.descriptor(), STDERR_FILENO);
  // Onto itself, this only keeps a descriptor open through the exec.
  for (const MemoryFile* file : inherited)
    posix_spawn_file_actions_adddup2(&actions, file->descriptor(), file->descriptor());
  pid_t child = 0;
  const int error = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(),
                                 environment_without_preloads().data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category(), words[0]);

  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), output.content(),
          errors.content()};
}

std::string inherited_path(const MemoryFile& file) {
  return "/proc/self/fd/" + std::to_string(file.descriptor());
}

}  // namespace nereid
