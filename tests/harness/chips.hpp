// The GPUs that the interpreter acts as, besides the H200.
#pragma once

#include <array>
#include <string>

#include "tests/harness/support.hpp"

namespace nereid::test {

/// The last is an H20.
inline constexpr std::array tested_chips = {"sm_80",  "sm_86",  "sm_89",
                                            "sm_100", "sm_120", "sm_90a:78"};

inline RuntimeOptions acting_as(const std::string& chip) {
  return {.cache_dir = options().cache_dir, .interpret = true, .interpret_chip = chip};
}

}  // namespace nereid::test
