#pragma once

#include "nereid/scoring.hpp"
#include "support/embedded.hpp"

namespace nereid {

struct ScoreFunction::State {
  std::vector<Parameter> parameters;
  bool has_range;
  std::string text;
  FileSet files;             ///< Puts `text` in the place of attention/user_function.cuh.
  std::int64_t fingerprint;  ///< Of the text. It is never 0.
};

}  // namespace nereid
