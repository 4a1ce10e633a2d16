#include "tools/nereid/workloads.hpp"

#define CSV_IO_NO_THREAD
#include <libfccp/csv.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "support/dtype.hpp"
#include "support/fail.hpp"
#include "support/files.hpp"

namespace nereid::cli {

const FileSet& built_in_workloads();

namespace {

/// The dtypes are still text, since a row may name one that no kernel serves.
struct Row {
  Workload workload;
  std::string dtype;
  std::string kv_dtype;

  [[nodiscard]] Workload parsed() const {
    Workload result = workload;
    result.dtype = parse_dtype(dtype);
    result.kv_dtype = parse_dtype(kv_dtype);
    return result;
  }
};

int whole_number(std::string_view column, const std::string& text, int least, int most) {
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  require(error == std::errc() && *end == '\0' && number >= least && number <= most,
          "{} is '{}', not a whole number from {} to {}", column, text, least, most);
  return number;
}

Row parse_row(const std::array<std::string, 11>& cells) {
  const auto& [name, op, dtype, kv_dtype, q_heads, kv_heads, head_dim, causal, page_size, prefix,
               sequences] = cells;
  constexpr int most = 1 << 20;
  require(!name.empty(), "the name is empty");
  return {{.name = name,
           .op = catalog_entry(op).operation->name(),
           .q_heads = whole_number("q_heads", q_heads, 1, most),
           .kv_heads = whole_number("kv_heads", kv_heads, 1, most),
           .head_dim = whole_number("head_dim", head_dim, 1, most),
           .causal = whole_number("causal", causal, 0, 1) == 1,
           .page_size = whole_number("page_size", page_size, 0, most),
           .shared_prefix = whole_number("shared_prefix", prefix, 0, 1 << 30),
           .sequences = parse_sequences(sequences)},
          dtype,
          kv_dtype};
}

/// Skips comments, and the rows of bare commas that spreadsheets leave.
struct BlankOrComment {
  static bool is_comment(const char* line) {
    return line[0] == '#' || line[std::strspn(line, " \t,")] == '\0';
  }
};

std::vector<Row> read_rows(const std::string& name, std::string_view text) {
  io::CSVReader<11, io::trim_chars<' ', '\t'>, io::double_quote_escape<',', '"'>,
                io::throw_on_overflow, BlankOrComment>
      reader(name, text.data(), text.data() + text.size());
  std::vector<Row> rows;
  try {
    reader.read_header(io::ignore_extra_column, "name", "op", "dtype", "kv_dtype", "q_heads",
                       "kv_heads", "head_dim", "causal", "page_size", "shared_prefix", "sequences");
    std::array<std::string, 11> cells;
    while (std::apply([&](auto&... cell) { return reader.read_row(cell...); }, cells))
      rows.push_back(parse_row(cells));
  } catch (const Error& error) {
    fail(ErrorCode::bad_file, "{}:{}: {}", name, reader.get_file_line(), error.what());
  } catch (const io::error::base& error) {
    fail(ErrorCode::bad_file,
         "{} A workloads file is comma-separated UTF-8, with the header in its first line",
         error.what());
  }
  return rows;
}

std::vector<Row> chosen_rows(const WorkloadChoice& choice, std::string_view fallback) {
  const auto text =
      choice.file.empty() ? std::string(built_in_workloads().at(fallback)) : read_file(choice.file);
  if (!text) fail(ErrorCode::bad_file, "there is no file {}", choice.file);
  std::vector<Row> rows = read_rows(choice.file, *text);
  for (const std::string& prefix : choice.prefixes) {
    require(std::ranges::any_of(
                rows, [&](const Row& row) { return row.workload.name.starts_with(prefix); }),
            "no workload's name starts with '{}'", prefix);
  }
  std::erase_if(rows, [&](const Row& row) {
    const auto starts_name = [&](const std::string& prefix) {
      return row.workload.name.starts_with(prefix);
    };
    return !choice.prefixes.empty() && std::ranges::none_of(choice.prefixes, starts_name);
  });
  return rows;
}

}  // namespace

Workload WorkloadChoice::from_flags() const {
  Workload workload = Row{shape, dtype, dtype}.parsed();
  const char* usual = shape.op == "paged" ? "4x1:1000" : "1x500:500";
  workload.sequences = parse_sequences(sequences.empty() ? usual : sequences);
  workload.name = fmt::format("{} {}", shape.op, sequences.empty() ? usual : sequences);
  return workload;
}

void for_each_trial(Runtime& runtime, const WorkloadChoice& choice, std::string_view fallback,
                    bool timed,
                    const std::function<void(const Workload&, autotune::Trial&)>& visit) {
  const auto run = [&](Workload workload) {
    workload.timed = timed;
    visit(workload, *catalog_entry(workload.op).trial(runtime, workload, nullptr));
  };
  if (!choice.shape.op.empty()) return run(choice.from_flags());

  std::size_t served = 0;
  for (const Row& row : chosen_rows(choice, fallback)) {
    try {
      run(row.parsed());
      ++served;
    } catch (const Error& error) {
      if (error.code() == ErrorCode::no_device) throw;
      if (error.code() != ErrorCode::unsupported)
        fail(error.code(), "{}: {}", row.workload.name, error.what());
      fmt::print(stderr, "nereid: skipped {}: {}\n", row.workload.name, error.what());
    }
  }
  require(served != 0, "there is no workload that can be run");
}

}  // namespace nereid::cli
