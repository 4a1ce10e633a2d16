#pragma once

#include <string>
#include <vector>

#include "operations/trials/workload.hpp"

namespace nereid::cli {

struct WorkloadFile {
  std::vector<Workload> rows;
  std::vector<std::string> ignored_columns;
};

/// docs/command.md describes the text. `name` is for the messages.
[[nodiscard]] WorkloadFile parse_workloads(const std::string& name, const std::string& text);

}  // namespace nereid::cli
