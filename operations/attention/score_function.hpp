#pragma once

#include "nereid/key.hpp"
#include "nereid/scoring.hpp"

namespace nereid {

struct ScoreFunction::State {
  std::vector<Parameter> parameters;
  bool has_range;
  Headers headers;           ///< Its text, in the place of attention/user_function.cuh.
  std::int64_t fingerprint;  ///< Of the text. It is never 0.
};

}  // namespace nereid
