#include <algorithm>
#include <array>

#include "operations/built_in.hpp"
#include "operations/trials/reference.hpp"
#include "tests/operations/flash_support.hpp"

namespace nereid::test {
namespace {

Runtime runtime_on(int multiprocessors) {
  RuntimeOptions few = options();
  few.max_multiprocessors = multiprocessors;
  return Runtime(few);
}

TEST_CASE("a cluster shares the keys of few queries" * needs_hopper()) {
  Workspace workspace(runtime());
  const Config splitting{{{"SPLITS_KEYS", 1}, {"BLOCK_HEIGHT", 64}, {"BLOCK_WIDTH", 64}}};
  const auto check = [&](FlashArgs args) {
    args.config = &splitting;
    flash_attention(runtime(), args);
    check_accuracy(compare(workspace, args, reference_for(workspace, args)));
  };
  for (const int keys : {513, 1100, 2300}) {
    INFO(keys);
    check(random_call(workspace, 2, 1, keys));
    check(random_call(workspace, 1, 70, keys));
  }
  check(random_call(workspace, 1, 11, 1300, 7, 1));

  check(random_call(workspace, 1, 3, 500));

  // These leave some blocks of a cluster with no keys, and some clusters with no tile.
  FlashArgs windowed = random_call(workspace, 1, 3, 2000);
  windowed.scoring.window.left = 150;
  windowed.scoring.sinks = workspace.normal(Dtype::f32, {4});
  check(windowed);
  check(packed_call(workspace, {0, 1, 1, 3, 4}, {0, 5, 9, 4000, 4000}, 4, 4000));
}

TEST_CASE("clusters keep within max_multiprocessors" * needs_hopper()) {
  Workspace workspace(runtime());
  const FlashArgs args = random_call(workspace, 1, 4, 2300);
  const auto lse_on = [&](int multiprocessors) {
    Runtime narrow = runtime_on(multiprocessors);
    flash_attention(narrow, args);
    return workspace.download(args.lse).values();
  };
  // Three have no room to split two tiles. A split shows in the rounding.
  const std::vector<double> unsplit = lse_on(1);
  CHECK(lse_on(3) == unsplit);
  CHECK(lse_on(16) != unsplit);
}

TEST_CASE("pairs share the tiles of a tail wave, after whole ones" * needs_hopper()) {
  Runtime four = runtime_on(4);
  Runtime one = runtime_on(1);
  Workspace workspace(four);
  for (const auto& [dtype, height, causal] : {std::tuple(Dtype::bf16, 192, false),
                                              {Dtype::bf16, 128, true},
                                              {Dtype::e4m3, 192, true},
                                              {Dtype::f32, 64, false}}) {
    const Config config{
        .constants = {{"BLOCK_HEIGHT", height}, {"BLOCK_WIDTH", 64}, {"SPLITS_KEYS", 1}},
        .num_warps = height / 16};
    // With 5 tiles one pair has none to share, and with 10 both have one.
    for (const int heads : {5, 10}) {
      INFO(to_string(config), " on ", heads, " heads");
      FlashArgs args = random_call(workspace, 1, height - 3, 600, heads, heads, dtype);
      args.causal = causal;
      args.config = &config;
      flash_attention(one, args);
      const std::vector<double> unsplit = workspace.download(args.lse).values();
      workspace.poison(args.out);
      flash_attention(four, args);
      check_accuracy(compare(workspace, args, reference_for(workspace, args)));

      // A split shows in the rounding.
      const std::vector<double> split = workspace.download(args.lse).values();
      const auto first_changed = std::ranges::mismatch(split, unsplit).in1 - split.begin();
      CHECK(first_changed / (height - 3) == heads / 4 * 4);
    }
  }
}

}  // namespace
}  // namespace nereid::test
