// The input as the `sequences` of a workload.
#include <algorithm>
#include <cmath>

#include "nereid/error.hpp"
#include "tests/fuzz/harness.hpp"
#include "tools/nereid/workload_figures.hpp"

namespace nereid::test {

void fuzz(std::string_view input) {
  Workload workload{.op = "paged", .features = {.window = 100}};
  try {
    workload.sequences = parse_sequences(input);
  } catch (const Error&) {
    return;
  }
  expect(input.find_first_not_of("0123456789x: \t\n\v\f\r") == std::string_view::npos,
         "lengths are all that was accepted");
  expect(
      std::ranges::all_of(workload.sequences,
                          [](const Sequence& each) { return each.queries > 0 && each.keys > 0; }),
      "every length is positive");
  expect(workload.query_tokens() >= workload.batch() && workload.copies() >= 2 &&
             std::isfinite(flops_of(workload)),
         "the sizes of a workload are sound");
}

}  // namespace nereid::test
