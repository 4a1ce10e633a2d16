#pragma once

#include <csignal>

#include "support/files.hpp"

namespace nereid::cli {

/// While it lives, SIGINT and SIGTERM wait to be read, and do not reach a new child.
class Interrupts {
 public:
  Interrupts();
  Interrupts(const Interrupts&) = delete;
  Interrupts& operator=(const Interrupts&) = delete;
  ~Interrupts();

  [[nodiscard]] int descriptor() const { return signals_.descriptor(); }
  /// Takes one, if any waits.
  [[nodiscard]] bool take() const;

 private:
  sigset_t before_{};
  OpenFile signals_;
};

}  // namespace nereid::cli
