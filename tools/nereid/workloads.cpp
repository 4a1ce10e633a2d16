#include "tools/nereid/workloads.hpp"

#define CSV_IO_NO_THREAD
#include <libfccp/csv.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "support/dtype.hpp"
#include "support/fail.hpp"
#include "support/files.hpp"
#include "support/text.hpp"
#include "tools/nereid/model.hpp"
#include "tools/nereid/workload_figures.hpp"

namespace nereid::cli {

const FileSet& built_in_workloads();

namespace {

int whole_number(std::string_view column, const std::string& text, int least, int most) {
  const int number = parse_integer<int>(text).value_or(least - 1);
  require(number >= least && number <= most, "{} is '{}', not a whole number from {} to {}", column,
          text, least, most);
  return number;
}

bool truth(std::string_view column, const std::string& text) {
  if (text == "1" || text == "true") return true;
  require(text == "0" || text == "false", "{} is '{}', not 1 or 0", column, text);
  return false;
}

Workload parse_row(std::array<std::string, 11> cells) {
  std::transform(cells.begin() + 1, cells.end(), cells.begin() + 1, ascii_lower_case);
  const auto& [name, op, dtype, kv_dtype, q_heads, kv_heads, head_dim, causal, page_size, prefix,
               sequences] = cells;
  constexpr int most = 1 << 20;
  require(!name.empty(), "the name is empty");
  return {.name = name,
          .op = std::string(catalog_entry(op).name),
          .dtype = parse_dtype(dtype),
          .kv_dtype = parse_dtype(kv_dtype),
          .q_heads = whole_number("q_heads", q_heads, 1, most),
          .kv_heads = whole_number("kv_heads", kv_heads, 1, most),
          .head_dim = whole_number("head_dim", head_dim, 1, most),
          .causal = truth("causal", causal),
          .page_size = whole_number("page_size", page_size, 0, most),
          .shared_prefix = whole_number("shared_prefix", prefix, 0, 1 << 30),
          .sequences = parse_sequences(sequences)};
}

/// Skips comments, and the rows of bare commas that spreadsheets leave.
struct BlankOrComment {
  static bool is_comment(const char* line) {
    return line[0] == '#' || line[std::strspn(line, " \t,")] == '\0';
  }
};

std::vector<Workload> read_rows(const std::string& name, std::string_view text) {
  io::CSVReader<11, io::trim_chars<' ', '\t'>, io::double_quote_escape<',', '"'>,
                io::throw_on_overflow, BlankOrComment>
      reader(name, text.data(), text.data() + text.size());
  std::vector<Workload> rows;
  try {
    reader.read_header(io::ignore_extra_column, "name", "op", "dtype", "kv_dtype", "q_heads",
                       "kv_heads", "head_dim", "causal", "page_size", "shared_prefix", "sequences");
    std::array<std::string, 11> cells;
    constexpr std::int64_t most_sequences = 1 << 22;
    std::int64_t sequences = 0;
    while (std::apply([&](auto&... cell) { return reader.read_row(cell...); }, cells)) {
      sequences += rows.emplace_back(parse_row(cells)).batch();
      require(sequences <= most_sequences, "a file has {} sequences at most", most_sequences);
    }
  } catch (const Error& error) {
    fail(ErrorCode::bad_file, "{}:{}: {}", name, reader.get_file_line(), error.what());
  } catch (const io::error::base& error) {
    fail(ErrorCode::bad_file,
         "{}:{}: {} A workloads file is comma-separated UTF-8, with the header in its first line",
         name, reader.get_file_line(), error.what());
  }
  return rows;
}

std::vector<Workload> rows_of_model(const WorkloadChoice& choice) {
  std::vector<Workload> rows = workloads_of_model(choice.model, choice.tensor_parallel);
  for (Workload& row : rows) {
    if (!row.attends_over_pages() && row.op != "append") continue;
    row.page_size = choice.shape.page_size;
    row.kv_dtype = choice.cache_dtype.value_or(row.dtype);
  }
  return rows;
}

std::vector<Workload> rows_of_file(const WorkloadChoice& choice, std::string_view fallback) {
  const auto text =
      choice.file.empty() ? std::string(built_in_workloads().at(fallback)) : read_file(choice.file);
  if (!text) fail(ErrorCode::bad_file, "there is no file {}", choice.file);
  return read_rows(choice.file, *text);
}

}  // namespace

std::vector<Workload> chosen_workloads(const WorkloadChoice& choice, std::string_view fallback) {
  if (!choice.shape.op.empty()) return {choice.from_flags()};
  std::vector<Workload> rows =
      choice.model.empty() ? rows_of_file(choice, fallback) : rows_of_model(choice);
  for (const std::string& prefix : choice.prefixes) {
    require(std::ranges::any_of(rows,
                                [&](const Workload& row) { return row.name.starts_with(prefix); }),
            "no workload's name starts with '{}'", prefix);
  }
  std::erase_if(rows, [&](const Workload& row) {
    const auto starts_name = [&](const std::string& prefix) {
      return row.name.starts_with(prefix);
    };
    return !choice.prefixes.empty() && std::ranges::none_of(choice.prefixes, starts_name);
  });
  return rows;
}

Workload WorkloadChoice::from_flags() const {
  Workload workload = shape;
  const char* usual = shape.attends_over_pages() ? "4x1:1000" : "1x500:500";
  workload.sequences = parse_sequences(sequences.empty() ? usual : sequences);
  workload.name = fmt::format("{} {}", shape.op, sequences.empty() ? usual : sequences);
  return workload;
}

bool for_each_trial(Runtime& runtime, const WorkloadChoice& choice, std::string_view fallback,
                    bool timed, const std::function<void(const Workload&, Trial&)>& visit) {
  const auto run = [&](Workload workload) {
    workload.timed = timed;
    visit(workload, *catalog_entry(workload.op).trial(runtime, workload, nullptr));
  };
  if (!choice.shape.op.empty()) {
    run(choice.from_flags());
    return true;
  }

  bool any_ran = false;
  bool any_failed = false;
  for (const Workload& row : chosen_workloads(choice, fallback)) {
    try {
      run(row);
      any_ran = true;
    } catch (const std::exception& error) {
      const auto* known = dynamic_cast<const Error*>(&error);
      if (known != nullptr && known->code() == ErrorCode::no_device) throw;
      const bool skipped = known != nullptr && known->code() == ErrorCode::unsupported;
      any_failed = any_failed || !skipped;
      fmt::print(stderr, "nereid: {}{}: {}\n", skipped ? "skipped " : "", row.name, error.what());
    }
  }
  require(any_ran, "no workload could be run");
  return !any_failed;
}

}  // namespace nereid::cli
