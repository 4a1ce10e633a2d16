// The work that `nereid bench` credits a call with.
#include "tools/nereid/workload_figures.hpp"

#include <doctest/doctest.h>

namespace nereid::test {
namespace {

int visible_pairs(Sequence sequence, bool causal, int window) {
  int pairs = 0;
  for (auto position = sequence.keys - sequence.queries; position < sequence.keys; ++position) {
    for (int key = 0; key < sequence.keys; ++key) {
      if ((!causal || key <= position) && (window < 0 || key >= position - window)) ++pairs;
    }
  }
  return pairs;
}

TEST_CASE("a workload's flops count the pairs that are visible" * doctest::test_suite("host")) {
  for (const Sequence sequence : parse_sequences("1x1:9 1x9:9 1x4:9 1x9:4")) {
    for (const bool causal : {false, true}) {
      for (const int window : {-1, 0, 2, 8, 20}) {
        const Workload workload{.op = "flash",
                                .q_heads = 3,
                                .head_dim = 16,
                                .causal = causal,
                                .sequences = {sequence},
                                .value_dim = 8,
                                .features = {.window = window}};
        CHECK(flops_of(workload) == 2 * 3 * (16 + 8) * visible_pairs(sequence, causal, window));
      }
    }
  }
}

}  // namespace
}  // namespace nereid::test
