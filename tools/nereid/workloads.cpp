#include "tools/nereid/workloads.hpp"

#include <algorithm>

#include "support/fail.hpp"
#include "support/files.hpp"
#include "tools/nereid/messages.hpp"
#include "tools/nereid/readers/model/workloads.hpp"
#include "tools/nereid/readers/workload_file.hpp"
#include "tools/nereid/workload_figures.hpp"

namespace nereid::cli {

const FileSet& built_in_workloads();

namespace {

std::vector<Workload> rows_of_model(const WorkloadChoice& choice) {
  const ModelShape model = read_model(choice.model, choice.tensor_parallel);
  const auto has_sections = [](const LayerShape& layer) {
    return layer.rotary && layer.rotary->position_axes > 1;
  };
  if (std::ranges::any_of(model.layers, has_sections)) {
    tell("nereid: {} has several position axes, and its rotary workloads cover only calls with one",
         choice.model);
  }
  std::vector<Workload> rows = workloads_of_model(model, choice.model_lengths);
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
  WorkloadFile file = parse_workloads(choice.file, *text);
  if (!file.ignored_columns.empty())
    tell("nereid: ignored columns of {}: {}", choice.file,
         fmt::to_string(fmt::join(file.ignored_columns, ", ")));
  return std::move(file.rows);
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
      tell("nereid: {}{}: {}", skipped ? "skipped " : "", row.name, error.what());
    }
  }
  require(any_ran, "no workload could be run");
  return !any_failed;
}

}  // namespace nereid::cli
