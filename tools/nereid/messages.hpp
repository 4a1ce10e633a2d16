#pragma once

#include <cstdio>

#include <fmt/format.h>

#include "support/text.hpp"

namespace nereid::cli {

/// Prints a line to standard error. What came from a file is shown, and cannot steer the terminal.
template <class... Values>
void tell(fmt::format_string<const Values&...> format, const Values&... values) {
  std::fputs((printable(fmt::format(format, values...), "\n\t") + '\n').c_str(), stderr);
}

}  // namespace nereid::cli
