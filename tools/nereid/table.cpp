#include "tools/nereid/table.hpp"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "support/text.hpp"

namespace nereid::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string text_of(const Table::Cell& cell) {
  if (const auto* text = std::get_if<std::string>(&cell)) return *text;
  if (const auto* count = std::get_if<std::int64_t>(&cell)) return fmt::to_string(*count);
  if (const auto* figure = std::get_if<Figure>(&cell))
    return fmt::format(fmt::runtime(figure->format), figure->value);
  if (const auto* truth = std::get_if<bool>(&cell)) return *truth ? "yes" : "no";
  return "";
}

Json object_of(const std::vector<std::string>& columns, const std::vector<Table::Cell>& row) {
  Json object;
  for (std::size_t i = 0; i < columns.size(); ++i) {
    Json& value = object[columns[i]];
    std::visit(
        [&]<class T>(const T& cell) {
          if constexpr (std::is_same_v<T, Figure>) {
            value = cell.value;
          } else if constexpr (!std::is_same_v<T, std::monostate>) {
            value = cell;
          }
        },
        row[i]);
  }
  return object;
}

void print_json(const Json& json) {
  fmt::print("{}\n", json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace));
}

std::string csv_field(const Table::Cell& cell) {
  std::string text = text_of(cell);
  if (!std::holds_alternative<std::string>(cell)) return text;
  // A spreadsheet would run such a text as a formula.
  if (text.find_first_of("=+-@\t\r") == 0) text.insert(0, "'");
  if (text.find_first_of(",\"\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

}  // namespace

void Table::print(bool json) const {
  if (json) {
    Json array = Json::array();
    for (const auto& row : rows_) array.push_back(object_of(columns_, row));
    return print_json(array);
  }
  std::vector<std::string> lines(rows_.size() + 1);
  for (std::size_t column = 0; column < columns_.size(); ++column) {
    std::vector<std::string> texts = {columns_[column]};
    bool numeric = false;
    for (const auto& row : rows_) {
      texts.push_back(printable(text_of(row[column])));
      numeric |= std::holds_alternative<Figure>(row[column]) ||
                 std::holds_alternative<std::int64_t>(row[column]);
    }
    const std::size_t width = std::ranges::max(texts, {}, &std::string::size).size();
    for (std::size_t line = 0; line < lines.size(); ++line) {
      lines[line] +=
          fmt::format(fmt::runtime(numeric ? "{:>{}}  " : "{:<{}}  "), texts[line], width);
    }
  }
  for (const std::string& line : lines)
    fmt::print("{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
}

void Table::print_as_record(bool json) const {
  if (json) return print_json(object_of(columns_, rows_.at(0)));
  const std::size_t width = std::ranges::max(columns_, {}, &std::string::size).size();
  for (std::size_t i = 0; i < columns_.size(); ++i) {
    if (const std::string text = text_of(rows_.at(0)[i]); !text.empty())
      fmt::print("{:<{}}  {}\n", columns_[i], width, printable(text, "\n\t"));
  }
}

std::string Table::csv() const {
  std::string text = fmt::format("{}\n", fmt::join(columns_, ","));
  for (const auto& row : rows_) {
    std::vector<std::string> fields(row.size());
    std::ranges::transform(row, fields.begin(), csv_field);
    text += fmt::format("{}\n", fmt::join(fields, ","));
  }
  return text;
}

}  // namespace nereid::cli
