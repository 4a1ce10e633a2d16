#include <algorithm>
#include <array>

#include "operations/flash/operation.hpp"
#include "operations/flash/tiling.hpp"
#include "operations/trials/flash/reference.hpp"
#include "tests/operations/flash_support.hpp"

namespace nereid::test {
namespace {

Runtime runtime_on(int multiprocessors) {
  RuntimeOptions few = options();
  few.max_multiprocessors = multiprocessors;
  return Runtime(few);
}

/// On an H200.
Tiling causal_tiling(int head_dim, int q_heads, int group, int sequences, int queries, int keys) {
  return {.head_dim = head_dim,
          .value_dim = head_dim,
          .q_heads = q_heads,
          .gqa_heads = group,
          .causal = true,
          .packed = false,
          .sequences = sequences,
          .queries = queries,
          .keys = keys,
          .multiprocessors = 132};
}

TEST_CASE("a cluster shares the keys of few queries" * needs_hopper()) {
  Workspace workspace(runtime());
  const auto check = [&](const FlashArgs& args) {
    CHECK(splits_keys(choice_for(runtime(), args).config));
    flash_attention(runtime(), args);
    check_accuracy(compare(workspace, args, reference_for(workspace, args)));
  };
  for (const int keys : {513, 1100, 2300}) {
    INFO(keys);
    check(random_call(workspace, 2, 1, keys));
    check(random_call(workspace, 1, 70, keys));
  }
  check(random_call(workspace, 1, 11, 1300, 7, 1));

  // The tuner may try it on any call.
  const Config splitting{{{"SPLITS_KEYS", 1}}};
  FlashArgs few_keys = random_call(workspace, 1, 3, 500);
  few_keys.config = &splitting;
  check(few_keys);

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

TEST_CASE("pairs share the tiles of a last round, after whole ones" * needs_hopper()) {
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

TEST_CASE("only a last round that pairs can hold is split" * doctest::test_suite("host")) {
  Tiling call = causal_tiling(128, 32, 4, 1, 1000, 8000);
  CHECK(call.key_splits(7) == 8);
  CHECK(call.key_splits(132 + 7) == 2);
  CHECK(call.key_splits(132 + 66) == 2);
  CHECK(call.key_splits(132 + 67) == 1);
  CHECK(call.key_splits(132 + 132) == 1);
  call.keys = 2000;
  CHECK(call.key_splits(132 + 7) == 1);  // Its tiles are too uneven to deal.
  call.causal = false;
  CHECK(call.key_splits(132 + 7) == 2);
  call.multiprocessors = 131;
  CHECK(call.key_splits(131 + 7) == 1);
}

TEST_CASE("the height of tiles follows their exact count" * doctest::test_suite("host")) {
  CHECK(causal_tiling(128, 32, 4, 1, 128, 128).best_height() == 64);
  CHECK(causal_tiling(64, 32, 4, 3, 81, 81).best_height() == 128);  // 144 tiles of 64.
  CHECK(causal_tiling(80, 32, 1, 8, 132, 132).best_height() == 192);
  CHECK(causal_tiling(256, 32, 1, 8, 132, 132).best_height() != 192);

  CHECK(causal_tiling(128, 32, 4, 4, 1, 8000).best_height() == 64);
  CHECK(causal_tiling(128, 32, 4, 1, 512, 8000).best_height() == 128);
  Tiling call = causal_tiling(192, 32, 4, 1, 700, 8000);
  call.value_dim = 128;
  CHECK(call.best_height() == 192);  // 176 tiles of 128.
  std::swap(call.head_dim, call.value_dim);
  CHECK(call.best_height() != 192);
}

TEST_CASE("a short prompt is right in each height of tile" * needs_hopper()) {
  Runtime narrow = runtime_on(4);
  Workspace workspace(narrow);
  for (const auto& [tokens, heads, height] :
       {std::array{70, 1, 64}, {100, 4, 128}, {140, 4, 192}}) {
    const FlashArgs args = random_call(workspace, 1, tokens, tokens, heads, heads);
    CHECK(choice_for(narrow, args).config["BLOCK_HEIGHT"] == height);
    flash_attention(narrow, args);
    check_accuracy(compare(workspace, args, reference_for(workspace, args)));
  }
}

TEST_CASE("the trial for a counted height has that key" * doctest::test_suite("host")) {
  Workspace workspace(interpreter());
  for (const auto& [batch, queries, keys] :
       {std::array{3, 81, 81}, {5, 205, 205}, {1, 200, 200}, {3, 71, 1100}, {1, 700, 1100}}) {
    FlashArgs args = random_call(workspace, batch, queries, keys, 32, 8);
    const Key key = key_of(interpreter(), args, nullptr);
    INFO(to_string(key));
    CHECK(key.number("height") >= 64);
    CHECK(flash_trial(interpreter(), key, nullptr)->key() == key);
    args.causal = false;
    args.scoring.window.right = 0;
    CHECK(key_of(interpreter(), args, nullptr) == key);  // A bound on the right counts as causal.
  }
}

}  // namespace
}  // namespace nereid::test
