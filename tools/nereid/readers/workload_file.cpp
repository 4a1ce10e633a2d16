#include "tools/nereid/readers/workload_file.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "operations/trials/catalog.hpp"
#include "support/dtype.hpp"
#include "support/fail.hpp"
#include "support/text.hpp"
#include "tools/nereid/readers/csv.hpp"
#include "tools/nereid/readers/shape_settings.hpp"
#include "tools/nereid/workload_figures.hpp"

namespace nereid::cli {
namespace {

using Cells = std::map<std::string, std::string, std::less<>>;  // By column.

constexpr std::array<std::string_view, 11> required_columns = {
    "name",     "op",     "dtype",     "kv_dtype",      "q_heads",  "kv_heads",
    "head_dim", "causal", "page_size", "shared_prefix", "sequences"};

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) != 0;
}

/// `Head dim` and `--head-dim` are head_dim.
std::string column_named(const std::string& title) {
  std::string name = ascii_lower_case(title.substr(title.starts_with("--") ? 2 : 0));
  std::ranges::replace_if(name, [](char letter) { return letter == ' ' || letter == '-'; }, '_');
  return name == "operation" ? "op" : name;
}

std::string negated(const ShapeSetting& setting) { return fmt::format("no_{}", setting.name); }

bool is_known(const std::string& column) {
  return is_one_of(column, {"name", "op", "sequences"}) ||
         std::ranges::any_of(shape_settings(), [&](const ShapeSetting& setting) {
           return column == setting.name || (setting.value.is_on && column == negated(setting));
         });
}

bool is_header(const CsvRow& row) {
  return std::ranges::count_if(row,
                               [](const auto& cell) { return is_known(column_named(cell)); }) >= 3;
}

/// 30,5 is 30.5. A comma stays, and is then refused, where it could be that of 1,024.
std::string with_decimal_point(std::string number) {
  const std::size_t comma = number.find(',');
  if (comma != std::string::npos && (number.size() - comma != 4 || number.starts_with("0,")))
    number[comma] = '.';
  return number;
}

/// Whether a cell says that its row lacks the feature.
bool is_unset(const ShapeSetting& setting, const std::string& text) {
  if (is_one_of(ascii_lower_case(text), {"", "-", "none", "null", "n/a", "nan"})) return true;
  if (setting.name == "kv_dtype" && text == "auto") return true;
  if (setting.name == "window") return parse_setting(text) == -1;
  return is_one_of(setting.name, {"shared_prefix", "value_dim", "bias"}) &&
         parse_setting(text) == 0;
}

void apply(const ShapeSetting& setting, const std::string& cell, Workload& workload) {
  const std::string text = with_decimal_point(cell);
  const bool applies = setting.applies_to(workload.op);
  if (is_unset(setting, text)) {
    require(!applies || !is_one_of(setting.name, {"dtype", "q_heads", "kv_heads", "head_dim"}),
            "{} is '{}', and must be given", setting.name, cell);
    return;
  }
  if (!applies && setting.name != "causal" && parse_setting(text) == 0) return;
  // Every row has a cell in a required column, whether or not its operation reads it.
  if (!applies && std::ranges::count(required_columns, setting.name) == 0) {
    const bool is_idle =
        (setting.value.is_on && parse_setting(text) == 1) ||
        (setting.name == "value_dim" && parse_setting(text) == workload.head_dim) ||
        (setting.name == "out_dtype" && find_dtype(text) == workload.dtype);
    if (is_idle) return;
    setting.check_applies_to(workload.op, setting.name);
  }
  setting.value.set(workload, setting.name, text);
}

Workload workload_of(Cells cells) {
  require(!cells["name"].empty(), "the name is empty");
  Workload workload{.name = cells["name"],
                    .op = std::string(catalog_entry(ascii_lower_case(cells["op"])).name)};
  for (const ShapeSetting& setting : shape_settings()) {
    apply(setting, cells[std::string(setting.name)], workload);
    const std::string& turns_off = cells[negated(setting)];
    if (!is_unset(setting, turns_off) && truth(negated(setting), turns_off))
      apply(setting, "0", workload);
  }
  require(!workload.features.batch_invariant || workload.shared_prefix == 0,
          "batch_invariant excludes shared_prefix");
  workload.sequences = parse_sequences(ascii_lower_case(cells["sequences"]));
  return workload;
}

class Reader {
 public:
  void take(const CsvRow& row) {
    if (columns_.empty()) return take_header(row);
    Cells cells;
    for (const auto& [column, index] : columns_) cells[column] = row[index];
    constexpr std::int64_t most_sequences = 1 << 22;
    sequences_ += file_.rows.emplace_back(workload_of(std::move(cells))).batch();
    require(sequences_ <= most_sequences, "a file has {} sequences at most", most_sequences);
  }

  [[nodiscard]] WorkloadFile finish() { return std::move(file_); }

 private:
  void take_header(const CsvRow& titles) {
    for (std::size_t index = 0; index < titles.size(); ++index) {
      if (const std::string column = column_named(titles[index]); is_known(column)) {
        require(columns_.emplace(column, index).second, "the column {} is given twice", column);
      } else if (!column.empty()) {
        file_.ignored_columns.push_back(titles[index]);
      }
    }
    for (const std::string_view column : required_columns)
      require(columns_.contains(column), "the header has no column {}", column);
  }

  std::map<std::string, std::size_t, std::less<>> columns_;
  std::int64_t sequences_ = 0;
  WorkloadFile file_;
};

}  // namespace

WorkloadFile parse_workloads(const std::string& name, const std::string& text) {
  Reader reader;
  if (!read_csv(name, text, is_header, [&](const CsvRow& row) { reader.take(row); })) {
    fail(ErrorCode::bad_file,
         "{} has no header. It needs the columns {}, separated by commas, semicolons or tabs", name,
         fmt::join(required_columns, ", "));
  }
  return reader.finish();
}

}  // namespace nereid::cli
