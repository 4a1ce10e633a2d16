#pragma once

#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "nereid/error.hpp"

namespace nereid {

template <class... Args>
[[noreturn, gnu::cold]] void fail(ErrorCode code, fmt::format_string<Args...> format,
                                  Args&&... args) {
  throw Error(code, fmt::format(format, std::forward<Args>(args)...));
}

/// Formats only on failure, so a check that holds costs one branch.
template <class... Args>
void require(bool holds, fmt::format_string<Args...> format, Args&&... args) {
  if (!holds) [[unlikely]]
    fail(ErrorCode::invalid_argument, format, std::forward<Args>(args)...);
}

template <class... Args>
void require_supported(bool holds, fmt::format_string<Args...> format, Args&&... args) {
  if (!holds) [[unlikely]]
    fail(ErrorCode::unsupported, format, std::forward<Args>(args)...);
}

}  // namespace nereid
