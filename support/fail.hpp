#pragma once

#include <type_traits>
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

/// A value that a message may show is copied once the check has failed. With a reference to it, a
/// check that holds would have to put it in memory too.
template <class T>
using Shown = std::conditional_t<std::is_trivially_copy_constructible_v<std::remove_cvref_t<T>>,
                                 std::remove_cvref_t<T>, T&&>;

template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail_check(ErrorCode code,
                                                       fmt::format_string<Args...> format,
                                                       Shown<Args>... args) {
  fail<Args...>(code, format, static_cast<Args&&>(args)...);
}

/// Formats only on failure, so a check that holds costs one branch.
template <class... Args>
[[gnu::always_inline]] inline void require(bool holds, fmt::format_string<Args...> format,
                                           Args&&... args) {
  if (!holds) [[unlikely]]
    fail_check<Args...>(ErrorCode::invalid_argument, format, std::forward<Args>(args)...);
}

template <class... Args>
[[gnu::always_inline]] inline void require_supported(bool holds, fmt::format_string<Args...> format,
                                                     Args&&... args) {
  if (!holds) [[unlikely]]
    fail_check<Args...>(ErrorCode::unsupported, format, std::forward<Args>(args)...);
}

}  // namespace nereid
