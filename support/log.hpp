#pragma once

#include <mutex>
#include <utility>

#include <fmt/format.h>

#include "nereid/runtime.hpp"

namespace nereid {

/// Passes messages to the user's callback, one at a time.
class Log {
 public:
  explicit Log(LogCallback callback) : callback_(std::move(callback)) {}

  template <class... Args>
  void operator()(LogTopic topic, fmt::format_string<const Args&...> format, const Args&... args) {
    if (!callback_) return;
    const std::scoped_lock lock(mutex_);
    callback_(topic, fmt::format(format, args...));
  }

 private:
  LogCallback callback_;
  std::mutex mutex_;
};

}  // namespace nereid
