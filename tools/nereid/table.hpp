#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace nereid::cli {

/// A number, and how to print it in text.
struct Figure {
  double value;
  const char* format = "{:.1f}";
};

/// What a command reports, as aligned text, as a JSON array of objects, or as CSV.
class Table {
 public:
  using Cell = std::variant<std::monostate, std::string, std::int64_t, Figure, bool>;

  explicit Table(std::vector<std::string> columns) : columns_(std::move(columns)) {}

  void add(std::vector<Cell> row) { rows_.push_back(std::move(row)); }

  [[nodiscard]] bool empty() const { return rows_.empty(); }

  void print(bool json) const;
  /// The only row, as lines of name and value, or as one JSON object.
  void print_as_record(bool json) const;
  [[nodiscard]] std::string csv() const;

 private:
  std::vector<std::string> columns_;
  std::vector<std::vector<Cell>> rows_;
};

}  // namespace nereid::cli
