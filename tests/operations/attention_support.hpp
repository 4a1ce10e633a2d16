// Runs one small problem through each attention kernel.
#pragma once

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "tests/harness/support.hpp"

namespace nereid::test {

enum class Path : std::uint8_t { hopper, mma, paged_tma, paged_copies };

/// Those that this chip has, for the dtype.
[[nodiscard]] std::vector<Path> paths();
[[nodiscard]] std::vector<Path> flash_paths();
[[nodiscard]] std::vector<Path> paged_paths();
[[nodiscard]] std::string name_of(Path path);
[[nodiscard]] const Config* config_of(Path path);

/// One sequence and one head, in which all elements of a token are equal.
struct Problem {
  Dtype dtype = Dtype::bf16;
  int queries = 1;
  int keys = 1;
  double q = 0;
  std::function<double(int)> k = [](int /*key*/) { return 1; };
  std::function<double(int)> v = [](int key) { return key + 1; };
  bool causal = true;
  std::optional<double> scale{};
  Scoring scoring{};
  Scales scales{};
};

struct Answer {
  std::vector<double> out;  ///< For each query.
  std::vector<double> lse;
};

/// The paged paths take each query as a sequence of its own, which ends at its position.
[[nodiscard]] Answer solve(Path path, const Problem& problem);

/// Holds the output on every path against these values, to one unit in the dtype's last place.
void check_everywhere(const Problem& problem, const std::vector<double>& wanted);

}  // namespace nereid::test
