#include "tools/nereid/interrupts.hpp"

#include <sys/signalfd.h>
#include <unistd.h>

namespace nereid::cli {
namespace {

int divert_interrupts(sigset_t& before) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  sigprocmask(SIG_BLOCK, &signals, &before);
  return signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
}

}  // namespace

Interrupts::Interrupts() : signals_(divert_interrupts(before_), "the signals") {}

Interrupts::~Interrupts() {
  while (take()) {
  }
  sigprocmask(SIG_SETMASK, &before_, nullptr);
}

bool Interrupts::take() const {
  signalfd_siginfo taken{};
  return read(descriptor(), &taken, sizeof taken) > 0;
}

}  // namespace nereid::cli
