#include "operations/flash/cost_model.hpp"

#include "operations/attention/cost_model.hpp"
#include "operations/attention/mainloop_config.hpp"
#include "operations/attention/shape_class.hpp"

namespace nereid {
namespace {

/// Blocks that share a multiprocessor share its tensor cores too, so it counts as one slot.
auto time_of(const Key& key, const Config& config, int multiprocessors) {
  const int width = config["BLOCK_WIDTH"];
  return [=, tiles = PrefillTiles(key, config, config["BLOCK_HEIGHT"], width),
          load_time = config["USE_WGMMA"] != 0
                          ? 0
                          : static_cast<float>(tile_shape_of(key).key_bytes(1) +
                                               tile_shape_of(key).value_bytes(1)) /
                                costs.memory_bytes,
          may_split = config["SPLITS_KEYS"] != 0, packed = key.number("PACKED") != 0,
          causal = key.number("CAUSAL") != 0](const Key::ExactSizes& sizes) {
    const auto [rows, queries, keys] = sizes;
    const float step = tiles.step();
    Waves waves = tiles.waves(rows, queries, keys, packed, multiprocessors);
    if (!may_split) {
      const float skew = packed ? costs.skew : 1;
      // Many low tiles load the same keys again and again.
      const float loads = waves.tiles * (waves.longest + waves.shortest) / 2 / step *
                          static_cast<float>(width) * load_time;
      return std::max({waves.time(), waves.overhead + waves.longest * skew, loads * skew}) + step;
    }
    waves.splits = static_cast<float>(flash_splits(static_cast<std::int64_t>(waves.tiles), keys,
                                                   has_even_tiles(packed, causal, queries, keys),
                                                   multiprocessors));
    return waves.splits > 1 ? waves.time() + step : INFINITY;
  };
}

Config config_of(int use_wgmma, int height, int width, int warps, int stages) {
  return {{{"USE_WGMMA", use_wgmma},
           {"BLOCK_HEIGHT", height},
           {"BLOCK_WIDTH", width},
           {"SPLITS_KEYS", 0}},
          warps,
          stages};
}

/// Offers `add` the mma.sync loop's tiles of up to `most` rows from the largest, until it takes
/// one.
void add_mma_sync(const Key& key, const Chip& chip, int most, const auto& add) {
  // These leave a warp registers for 16 rows only.
  const bool is_tight = key.number("MASK") != 0 || key.at("BIAS") != Constant{0} ||
                        (key.number("PACKED") != 0 && chip.capability / 10 == 10);
  for (const auto [warps, rows_each] : {std::array{4, 32}, {8, 16}, {4, 16}, {2, 16}, {1, 16}}) {
    const int height = warps * rows_each;
    for (const int width : {64, 32, 16}) {
      if (height <= most && (height < 128 || width == 64) && (rows_each == 16 || !is_tight) &&
          has_spare_registers(key, {0, height, width, warps, 2}) &&
          add(config_of(0, height, width, warps, 2)))
        return;
    }
  }
}

}  // namespace

std::vector<Estimate> flash_estimates(const Key& key, const Chip& chip,
                                      const Occupancy& occupancy) {
  std::vector<Estimate> estimates;
  const auto add = [&](const Config& config, bool is_timed = true) {
    if (occupancy(config) == 0) return false;
    if (std::ranges::count(estimates, config, &Estimate::config) != 0) return true;
    estimates.push_back({config});
    if (is_timed) estimates.back().time = time_of(key, config, chip.multiprocessors);
    return true;
  };
  // The widest tile up to `most` that does not spill, with enough stages to hide a load.
  const auto add_hopper = [&](int height, int most, bool may_split) {
    for (const int width : {128, 96, 80, 64, 32}) {
      const int deepest = width == 128 ? 2 : 3 + flag(key.dtype("DTYPE") == Dtype::e4m3);
      for (int stages = deepest; stages >= 2 && width <= most; --stages) {
        Config config = config_of(1, height, width, height / 16, stages);
        if (!has_spare_registers(key, {1, height, width, height / 16, stages}) || !add(config))
          continue;
        config.constants["SPLITS_KEYS"] = flag(may_split);
        add(config);
        return;
      }
    }
  };
  add_hopper(64, 32, false);
  add_hopper(64, 64, true);
  add_hopper(64, 128, true);
  add_hopper(128, 64, false);  // Most of a wide tile would lie past a short diagonal.
  add_hopper(128, 128, true);
  add_hopper(192, 128, true);

  const bool has_wgmma = !estimates.empty();
  for (const int most : {128, 64})
    add_mma_sync(key, chip, most, [&](const Config& config) { return add(config, !has_wgmma); });
  if (has_wgmma) add(config_of(0, 16, 16, 1, 2));  // For the shortest sequences.
  return estimates;
}

int flash_splits(std::int64_t tiles, std::int64_t keys, bool is_even, int multiprocessors) {
  const std::int64_t wanted = (keys - costs.unsplit_keys) / costs.keys_per_split;
  if (tiles < multiprocessors) return cluster_blocks(tiles, wanted, multiprocessors);
  // Full waves need all multiprocessors, which no larger cluster than a pair can use. Their
  // scheduling is then static, which suits only even tiles.
  if (!is_even || multiprocessors % 2 != 0) return 1;
  return cluster_blocks(tiles % multiprocessors, std::min<std::int64_t>(wanted, 2),
                        multiprocessors);
}

}  // namespace nereid
