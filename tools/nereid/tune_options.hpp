#pragma once

#include <string>
#include <vector>

namespace nereid::cli {

struct TuneOptions {
  double budget_seconds = 1e9;
  double timeout_seconds = 30;  ///< For one candidate.
  std::string shard = "1/1";
  std::vector<std::string> merge;
  bool retune = false;
  bool all_candidates = false;
};

}  // namespace nereid::cli
