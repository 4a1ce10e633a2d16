#include "support/text.hpp"

#include <cmath>

#include <fmt/format.h>

namespace nereid {
namespace {

std::string_view without_plus(std::string_view text) {
  return text.starts_with('+') && !text.starts_with("+-") ? text.substr(1) : text;
}

}  // namespace

std::optional<std::int64_t> parse_whole_number(std::string_view text) {
  text = without_plus(text);
  if (text.starts_with("0x") || text.starts_with("0X")) {
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(text.begin() + 2, text.end(), value, 16);
    const bool is_whole = error == std::errc() && end == text.end() && value >= 0;
    return is_whole ? std::optional(value) : std::nullopt;
  }
  const std::size_t point = std::min(text.find('.'), text.size());
  const std::string_view fraction = text.substr(point);
  if (fraction.find_first_not_of('0', 1) != std::string_view::npos) return std::nullopt;
  const auto value = parse_integer<std::int64_t>(text.substr(0, point));
  return fraction == ".000" && value != 0 ? std::nullopt : value;
}

std::optional<double> parse_number(std::string_view text) {
  text = without_plus(text);
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  const bool is_number = error == std::errc() && end == text.end() && std::isfinite(value);
  return is_number ? std::optional(value) : std::nullopt;
}

std::optional<std::int64_t> parse_setting(std::string_view text) {
  const std::string word = ascii_lower_case(std::string(text));
  if (word == "true" || word == "yes" || word == "on") return 1;
  if (word == "false" || word == "no" || word == "off") return 0;
  return parse_whole_number(text);
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

std::string printable(std::string_view text, std::string_view kept) {
  const std::string as_they_are = fmt::format("\"\\{}", kept);
  std::string shown;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find_first_of(as_they_are), text.size());
    const std::string quoted = fmt::format("{:?}", text.substr(0, end));
    shown.append(quoted, 1, quoted.size() - 2).append(text.substr(end, 1));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return shown;
}

}  // namespace nereid
