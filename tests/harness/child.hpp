#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <functional>

namespace nereid::test {

/// A forked process, which is killed if it outlives this.
class Child {
 public:
  /// `work` says whether it has succeeded, since the child's own checks would not be counted.
  explicit Child(const std::function<bool()>& work) : id_(fork()) {
    if (id_ != 0) return;
    std::signal(SIGALRM, SIG_DFL);
    alarm(300);  // A hang must fail its test.
    try {
      _exit(work() ? 0 : 1);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "in a child: %s\n", error.what());
      _exit(2);
    }
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    if (id_ < 0 || has_ended_) return;
    kill(id_, SIGKILL);
    waitpid(id_, nullptr, 0);
  }

  [[nodiscard]] pid_t id() const { return id_; }

  /// Waits for its end or, if it is traced, for its next stop.
  int wait() {
    int status = -1;
    if (id_ > 0) waitpid(id_, &status, 0);
    has_ended_ = !WIFSTOPPED(status);
    return status;
  }
  [[nodiscard]] bool succeeds() { return wait() == 0; }

 private:
  pid_t id_;
  bool has_ended_ = false;
};

}  // namespace nereid::test
