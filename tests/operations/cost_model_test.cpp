// What must hold of the defaults, whatever the fitted constants are.
#include <cmath>
#include <random>
#include <set>

#include "autotune/runtime_state.hpp"
#include "operations/attention/cost_model.hpp"
#include "operations/flash/cost_model.hpp"
#include "operations/trials/catalog.hpp"
#include "tests/harness/support.hpp"
#include "tools/nereid/workload_figures.hpp"

namespace nereid::test {
namespace {

Key sized(const Workload& shape, std::initializer_list<std::int64_t> sizes) {
  Key key = catalog_entry(shape.op).keys(shape, {1, 1}).back();
  for (std::size_t index = 0; const std::int64_t size : sizes) key.set_size(index++, size);
  return key;
}

Config default_of(const Workload& shape, std::initializer_list<std::int64_t> sizes,
                  std::string_view chip = "sm_90a") {
  return catalog_entry(shape.op).operation->default_config(sized(shape, sizes), Chip::named(chip));
}

TEST_SUITE_BEGIN("host");

TEST_CASE("cost model: a call takes no less than its longest tile, or its work over all slots") {
  std::mt19937 random(3);
  const auto draw = [&](int most) { return static_cast<float>(random() % most + 1); };
  for (int trial = 0; trial < 1000; ++trial) {
    const float shortest = draw(50);
    const Waves waves = {draw(900), draw(170), draw(3), shortest + draw(50), shortest};
    CHECK(waves.time() >= waves.longest);
    CHECK(waves.time() * waves.slots >= waves.tiles * (waves.longest + waves.shortest) / 2);
  }
}

TEST_CASE("cost model: the blocks of all clusters fit any count of multiprocessors") {
  for (int multiprocessors = 1; multiprocessors <= 170; ++multiprocessors) {
    for (int tiles = 1; tiles <= 400; ++tiles) {
      const int splits = flash_splits(tiles, 1 << 20, true, multiprocessors);
      REQUIRE((splits >= 1 && splits <= kernel::most_cluster_blocks));
      REQUIRE(tiles % multiprocessors * splits <= multiprocessors);
      REQUIRE((tiles < multiprocessors || multiprocessors % splits == 0));
    }
  }
}

TEST_CASE("cost model: flash splits the keys of few tiles, and takes taller tiles for many") {
  const Workload flash = {.op = "flash", .sequences = {{1, 1}}};
  for (const char* chip : {"sm_90a:132", "sm_90a:114", "sm_90a:78"}) {
    CHECK(default_of(flash, {32, 1, 30000}, chip)["SPLITS_KEYS"] == 1);
    CHECK(default_of(flash, {32 * 8, 8, 8}, chip)["SPLITS_KEYS"] == 0);
    CHECK(default_of(flash, {32 * 8, 8, 8}, chip)["BLOCK_HEIGHT"] <
          default_of(flash, {32 * 30000, 30000, 30000}, chip)["BLOCK_HEIGHT"]);
  }
  // What is a part of a wave on a large GPU is many waves on a small one.
  CHECK(default_of(flash, {32 * 96, 96, 96}, "sm_90a:132")["BLOCK_HEIGHT"] <
        default_of(flash, {32 * 96, 96, 96}, "sm_90a:2")["BLOCK_HEIGHT"]);
}

TEST_CASE("cost model: on mma.sync too, flash takes taller tiles for many queries") {
  const Workload flash = {.op = "flash", .sequences = {{1, 1}}};
  for (const char* chip : {"sm_80:108", "sm_89:128", "sm_120:170"}) {
    CHECK(default_of(flash, {32 * 100, 100, 100}, chip)["BLOCK_HEIGHT"] <
          default_of(flash, {32 * 30000, 30000, 30000}, chip)["BLOCK_HEIGHT"]);
  }
}

TEST_CASE(
    "cost model: prepare covers calls of any exact size, though one key has several defaults") {
  const Workload flash = {.op = "flash", .sequences = {{1, 1}}};
  const autotune::Operation& operation = *catalog_entry("flash").operation;
  const Chip chip = Chip::named("sm_90a");
  std::mt19937 random(5);
  int unlike_their_key = 0;
  Key key = sized(flash, {});
  for (int trial = 0; trial < 300; ++trial) {
    const auto queries = static_cast<std::int64_t>(random() % 900 + 1);
    key.set_size(0, queries * 4 * static_cast<std::int64_t>(random() % 24 + 1));
    key.set_size(1, queries);
    key.set_size(2, queries + static_cast<std::int64_t>(random() % 2 * random() % 9000));
    const Key rounded(key.constants(), key.sizes());
    const Config config = operation.default_config(key, chip);
    const auto listed = operation.shortlist(rounded, chip).estimates;
    CHECK(std::ranges::count(listed, config, &Estimate::config) == 1);
    unlike_their_key += config != operation.default_config(rounded, chip) ? 1 : 0;
  }
  CHECK(unlike_their_key > 0);
}

TEST_CASE("cost model: few query tiles may take clusters, however wide the table is") {
  const Workload paged = {.op = "paged", .sequences = {{1, 1}}};
  for (const int keys : {512, 1 << 17}) {
    CHECK(default_of(paged, {8, keys})["CLUSTERED"] == 1);
    CHECK(default_of(paged, {512, keys})["CLUSTERED"] == 0);
  }
}

TEST_CASE("tuning searches clusters, the loader, the prefill tile and split-KV") {
  const auto values = [](const Workload& shape, const char* setting) {
    std::set<int> found;
    for (const Config& config :
         catalog_entry(shape.op).operation->candidates(sized(shape, {}), Chip::named("sm_90a")))
      found.insert(config[setting]);
    return found.size();
  };
  CHECK(values({.op = "flash", .sequences = {{1, 1}}}, "SPLITS_KEYS") == 2);
  CHECK(values({.op = "paged", .sequences = {{1, 1}}}, "CLUSTERED") == 2);
  CHECK(values({.op = "paged", .sequences = {{1, 1}}}, "USE_TMA") == 2);
  CHECK(values({.op = "paged", .sequences = {{2, 2}}}, "TILE_WIDTH") == 2);
}

TEST_CASE("tuning times a batch that is even and one that is skewed, with one key") {
  for (const auto& [op, given] :
       {std::pair("paged", "4x1:64"), {"paged", "1x1:64 3x1:5"}, {"flash", "8x40:40"}}) {
    const Workload workload = {.op = op,
                               .head_dim = 8,
                               .sequences = parse_sequences(given),
                               .features = {.packed = op == std::string("flash")},
                               .timed = false};
    std::set<bool> are_even;
    std::set<std::string> keys;
    const auto both = with_both_balances(workload, [&](const Workload& each) {
      are_even.insert(std::ranges::count(each.sequences, each.sequences[0]) == each.batch());
      auto trial = catalog_entry(each.op).trial(interpreter(), each, nullptr);
      keys.insert(to_string(trial->key()));
      return trial;
    });
    CHECK(are_even.size() == 2);
    CHECK(keys.size() == 1);
    CHECK(both->copies() == 2);
  }
}

TEST_CASE("own kernel: a perf_model chooses by the exact sizes, among those that fit") {
  const JitKernel kernel({
      .name = "modelled",
      .source = R"(extern "C" __global__ void modelled(int* out) { *out = BLOCK; })",
      .parameters = {{"out", "*i32"}},
      .prune = [](const Meta& meta) { return meta["BLOCK"] == 7; },
      .perf_model =
          [](const Key&, const Chip&, const Occupancy& occupancy) {
            std::vector<Estimate> estimates;
            for (const int block : {7, 96, 128}) {
              const Config config = {{{"BLOCK", block}}, 1};
              const auto time = [=](const Key::ExactSizes& sizes) {
                return static_cast<float>(cdiv(sizes[0], block) * block);
              };
              if (occupancy(config) != 0) estimates.push_back({config, time});
            }
            return estimates;
          },
      .outputs = {"out"},
  });
  RuntimeOptions strict = interpreter().options();
  strict.require_prepared = true;
  Runtime prepared(strict);
  kernel.prepare(prepared, std::array{Key({}, {{"n", 128}})});
  for (const auto [n, block] : {std::array{90, 96}, {97, 128}, {96, 96}, {128, 128}})
    CHECK(kernel.select(prepared, Key({}, {{"n", n}}))["BLOCK"] == block);
}

TEST_SUITE_END();

}  // namespace
}  // namespace nereid::test
