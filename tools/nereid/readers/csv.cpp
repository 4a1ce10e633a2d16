#include "tools/nereid/readers/csv.hpp"

#define CSV_IO_NO_THREAD
#include <libfccp/csv.h>

#include <algorithm>
#include <optional>

#include "support/fail.hpp"
#include "support/text.hpp"

namespace nereid::cli {
namespace {

template <char Separator>
CsvRow split_at(const std::string& line) {
  using Quotes = io::double_quote_escape<Separator, '"'>;
  CsvRow cells;
  for (const char* next = line.c_str();; ++next) {
    const char* start = std::exchange(next, Quotes::find_next_column_end(next));
    std::string cell(trimmed({start, next}));
    char* begin = cell.data();
    char* end = begin + cell.size();
    Quotes::unescape(begin, end);
    cells.emplace_back(trimmed({begin, end}));
    if (*next == '\0') return cells;
  }
}

using Split = CsvRow (*)(const std::string&);
constexpr Split splits[] = {split_at<','>, split_at<';'>, split_at<'\t'>};

/// A quoted cell may hold line breaks.
std::optional<std::string> next_row(io::LineReader& lines) {
  const char* line = lines.next_line();
  while (line != nullptr &&
         (trimmed(line).starts_with('#') || line[std::strspn(line, " \t,;\"")] == '\0'))
    line = lines.next_line();
  if (line == nullptr) return std::nullopt;
  const unsigned first = lines.get_file_line();
  std::string row = line;
  for (auto quotes = std::ranges::count(row, '"'); quotes % 2 != 0;) {
    line = lines.next_line();
    require(line != nullptr, "a quote that opens in line {} never closes", first);
    quotes += std::ranges::count(std::string_view(line), '"');
    row.append("\n").append(line);
  }
  return row;
}

std::size_t filled_cells(const CsvRow& row) { return row.size() - std::ranges::count(row, ""); }

}  // namespace

bool read_csv(const std::string& name, std::string text,
              const std::function<bool(const CsvRow&)>& is_header,
              const std::function<void(const CsvRow&)>& take) {
  if (text.find('\0') != std::string::npos)
    fail(ErrorCode::bad_file, "{} holds a null byte; save it as CSV in UTF-8", name);
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  io::LineReader lines(name, text.data(), text.data() + text.size());
  try {
    std::vector<std::string> titles;
    const Split* split = std::end(splits);
    while (split == std::end(splits)) {
      const auto row = next_row(lines);
      if (!row) return false;
      split = std::ranges::find_if(splits, [&](Split each) { return is_header(each(*row)); });
      titles.push_back(*row);
    }
    const CsvRow header = (*split)(titles.back());
    titles.pop_back();
    for (const std::string& title : titles) {
      require(2 * filled_cells((*split)(title)) <= filled_cells(header),
              "this header comes after the row '{}'", title);
    }
    take(header);
    while (const auto row = next_row(lines)) {
      CsvRow cells = (*split)(*row);
      if (cells == header) continue;  // As where files were joined.
      const std::size_t filled = filled_cells(cells);
      const std::size_t given = cells.size();
      cells.resize(header.size());
      require(filled_cells(cells) == filled, "this row has {} cells, and the header {}", given,
              header.size());
      take(cells);
    }
  } catch (const std::exception& error) {
    fail(ErrorCode::bad_file, "{}:{}: {}", name, lines.get_file_line(), error.what());
  }
  return true;
}

}  // namespace nereid::cli
