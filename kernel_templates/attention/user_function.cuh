// Stands where a ScoreFunction's code goes, in a kernel that has none.
#pragma once

#include "kernel_templates/attention/function_arguments.cuh"

namespace nereid::user {

constexpr bool has_range = false;
constexpr bool has_score = false;

// NOLINTBEGIN(readability-convert-member-functions-to-static): the real ones are not static.
struct Function : Query {
  [[nodiscard]] NEREID_DEVICE KeyRange range() const { return {0, keys}; }
  [[nodiscard]] NEREID_DEVICE bool mask(int /*head*/, int /*key*/) const { return true; }
  [[nodiscard]] NEREID_DEVICE float score(int /*head*/, int /*key*/, float score) const {
    return score;
  }
};
// NOLINTEND(readability-convert-member-functions-to-static)

}  // namespace nereid::user
