// Reading what people type, in the same way under every locale.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace nereid {

/// Gives nothing unless the whole text is a decimal number that the type holds.
template <class Integer>
[[nodiscard]] std::optional<Integer> parse_integer(std::string_view text) {
  Integer value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

/// Also takes 0x40, +64 and 64.0. A leading zero does not make it octal. 1.000 gives nothing, since
/// it is a thousand in many countries.
[[nodiscard]] std::optional<std::int64_t> parse_whole_number(std::string_view text);

/// Gives nothing unless the whole text is a finite number.
[[nodiscard]] std::optional<double> parse_number(std::string_view text);

/// A whole number, where true, yes and on are 1 and their opposites 0, in any case.
[[nodiscard]] std::optional<std::int64_t> parse_setting(std::string_view text);

[[nodiscard]] std::string_view trimmed(std::string_view text);

/// With escapes for what a terminal would obey, except for the letters of `kept`.
[[nodiscard]] std::string printable(std::string_view text, std::string_view kept = "");

[[nodiscard]] inline std::string ascii_lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](char letter) {
    return letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  });
  return text;
}

}  // namespace nereid
