#pragma once

#include <string>
#include <vector>

#include "support/files.hpp"

namespace nereid {

struct ProcessResult {
  int status = 0;  ///< The exit status, or 128 + the signal that ended it.
  std::string output;
  std::string errors;
};

/// Runs a program from the PATH, with no shell and no LD_PRELOAD, and waits for it.
/// Throws `std::system_error` if it cannot be started.
[[nodiscard]] ProcessResult run_process(std::vector<std::string> words,
                                        std::initializer_list<const MemoryFile*> inherited = {});

/// The name under which a program that has inherited the file opens it.
[[nodiscard]] std::string inherited_path(const MemoryFile& file);

}  // namespace nereid
