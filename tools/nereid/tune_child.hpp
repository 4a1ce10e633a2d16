// A child process that reports in lines, and that can be given up on.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "support/files.hpp"
#include "tools/nereid/interrupts.hpp"

namespace nereid::cli {

class Child {
 public:
  using Clock = std::chrono::steady_clock;
  /// Any thread may call it. A line holds no line break.
  using Send = std::function<void(const std::string& line)>;

  struct Event {
    enum class Kind : std::uint8_t { line, ended, silence, interrupt };
    Kind kind;
    std::string text{};  ///< The line, or how the child ended.
  };

  /// Forks, so this process must have one thread and must never have used CUDA.
  explicit Child(const std::function<void(const Send&)>& work);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  /// Kills it.
  ~Child();

  [[nodiscard]] Event next(Clock::time_point deadline, const Interrupts& interrupts);

 private:
  std::string reap();

  pid_t id_ = 0;
  std::optional<OpenFile> lines_;
  std::string unread_;
};

}  // namespace nereid::cli
