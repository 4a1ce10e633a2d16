// The rows of a table that a spreadsheet has saved as text.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace nereid::cli {

using CsvRow = std::vector<std::string>;

/// Its header is the first row that `is_header` takes, with commas, semicolons or tabs between the
/// cells, and titles may come before it. `take` gets the header and then each row, with one cell
/// for each column. Comments and empty rows are left out. An error gets `name` and the line.
/// Gives whether there was a header.
[[nodiscard]] bool read_csv(const std::string& name, std::string text,
                            const std::function<bool(const CsvRow&)>& is_header,
                            const std::function<void(const CsvRow&)>& take);

}  // namespace nereid::cli
