#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <optional>

#include "support/files.hpp"

namespace nereid::test {

/// A named pipe, which holds up the first compiler that reads it.
class Gate {
 public:
  Gate() { mkfifo(path().c_str(), 0600); }

  [[nodiscard]] std::filesystem::path path() const { return folder_.path() / "gate"; }

  /// Those that come later find no pipe.
  void await_compiler() {
    writer_.emplace(::open(path().c_str(), O_WRONLY | O_CLOEXEC), path());
    remove(path());
  }
  void open() { writer_.reset(); }

 private:
  ScratchDirectory folder_;
  std::optional<OpenFile> writer_;
};

}  // namespace nereid::test
