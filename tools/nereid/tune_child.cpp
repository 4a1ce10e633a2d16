#include "tools/nereid/tune_child.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstring>
#include <mutex>
#include <system_error>
#include <utility>

#include <fmt/format.h>

namespace nereid::cli {
namespace {

template <class Result>
Result checked(Result result, const char* what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), what);
  return result;
}

/// It never returns or unwinds into the parent's code.
// NOLINTNEXTLINE(bugprone-exception-escape)
[[noreturn]] void be_child(pid_t parent, const OpenFile& pipe,
                           const std::function<void(const Child::Send&)>& work) noexcept {
  // A kernel that hangs would otherwise hold the GPU after its parent is killed.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  std::mutex sending;
  work([&](const std::string& line) {
    const std::scoped_lock lock(sending);
    pipe.write(line + '\n');
  });
  _exit(0);
}

}  // namespace

Child::Child(const std::function<void(const Send&)>& work) {
  std::array<int, 2> ends{};
  checked(pipe2(ends.data(), O_CLOEXEC), "cannot make a pipe");
  lines_.emplace(ends[0], "a pipe");
  const OpenFile childs_end(ends[1], "a pipe");
  const pid_t parent = getpid();
  id_ = checked(fork(), "cannot start a process");
  if (id_ == 0) be_child(parent, childs_end, work);
}

Child::~Child() {
  if (id_ == 0) return;
  kill(id_, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(id_, nullptr, 0));
}

std::string Child::reap() {
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(std::exchange(id_, 0), &status, 0));
  return WIFSIGNALED(status) ? fmt::format("the process died: {}", strsignal(WTERMSIG(status)))
                             : fmt::format("the process ended with status {}", WEXITSTATUS(status));
}

Child::Event Child::next(Clock::time_point deadline, const Interrupts& interrupts) {
  const int pipe = lines_ ? lines_->descriptor() : -1;
  while (unread_.find('\n') == std::string::npos) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    const auto wait = static_cast<int>(std::clamp<std::int64_t>(left.count(), 0, INT_MAX));
    std::array<pollfd, 2> sources = {{{interrupts.descriptor(), POLLIN, 0}, {pipe, POLLIN, 0}}};
    const auto ready = TEMP_FAILURE_RETRY(poll(sources.data(), sources.size(), wait));
    if (checked(ready, "cannot wait for a process") == 0) return {Event::Kind::silence};
    if (sources[0].revents != 0) return {Event::Kind::interrupt};

    std::array<char, PIPE_BUF> bytes{};
    const auto count = TEMP_FAILURE_RETRY(read(pipe, bytes.data(), bytes.size()));
    if (checked(count, "cannot read a pipe") == 0) return {Event::Kind::ended, reap()};
    unread_.append(bytes.data(), count);
  }
  Event event{Event::Kind::line, unread_.substr(0, unread_.find('\n'))};
  unread_.erase(0, event.text.size() + 1);
  return event;
}

}  // namespace nereid::cli
