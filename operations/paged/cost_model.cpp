#include "operations/paged/cost_model.hpp"

#include "kernel_templates/paged/params.h"
#include "operations/attention/cost_model.hpp"
#include "operations/attention/mainloop_config.hpp"
#include "operations/attention/shape_class.hpp"

namespace nereid {
namespace {

/// Two limits that are about equal cost more than either.
float overlapped(float one, float other) { return std::sqrt(std::hypot(one * one, other * other)); }

/// The lengths are on the device, so this is the sum for two batches of these sizes, as the tuner
/// times them: a full one, and one in which all sequences but one are short.
auto decode_time_of(const Key& key, const Config& config, const Chip& chip) {
  const kernel::TileShape shape = tile_shape_of(key);
  const int width = config["BLOCK_WIDTH"];
  const int warps = config.num_warps;
  const auto elements = static_cast<float>(width * (shape.head_dim + shape.value_dim));
  const float bytes = elements * static_cast<float>(shape.element_bytes);
  const float step = std::max(
      (costs.decode.fixed + elements * costs.decode.per_element) / static_cast<float>(warps),
      bytes / costs.block_bytes);
  // Small blocks of clusters share a multiprocessor.
  const float resident =
      std::clamp(std::floor(static_cast<float>(chip.shared_bytes) /
                            (bytes * static_cast<float>(warps * config.num_stages + 1))),
                 1.0F, 16.0F / static_cast<float>(warps));
  return [=, multiprocessors = chip.multiprocessors, clustered = config["CLUSTERED"] != 0,
          per_head = kernel::decode_query_tiles(key.constant("GROUP"), shape.value_dim)](
             const Key::ExactSizes& sizes) {
    const std::int64_t tiles = sizes[0] * per_head;
    // A grid has room for few clusters, and a call that keeps to a part of the GPU has endless
    // keys.
    if (clustered && (tiles > 1 << 15 || sizes[1] > 1 << 30)) return INFINITY;
    const auto slots = static_cast<float>(multiprocessors);
    const float key_tiles = std::ceil(static_cast<float>(sizes[1]) / static_cast<float>(width));
    const float overhead = costs.decode_block + costs.decode_warp * static_cast<float>(warps);
    const auto splits =
        static_cast<float>(decode_splits(tiles, sizes[1], width, warps, multiprocessors));
    const float blocks = static_cast<float>(tiles) * splits;
    const float longest = std::ceil(key_tiles / splits / static_cast<float>(warps)) *
                          static_cast<float>(warps) * step;
    const auto time = [&](float filled) {
      const float each = key_tiles * filled / splits;
      const float memory = blocks * each * bytes / costs.memory_bytes;
      if (!clustered)
        return costs.stream_k + overhead + std::max(blocks * each * step / slots, memory);
      const float busiest = std::ceil(blocks / slots) * each * bytes / costs.block_bytes;
      const float waves =
          std::ceil(blocks / slots / resident) * (overhead + each * step) - overhead;
      return overhead + overlapped(longest, std::max({busiest, memory * costs.imbalance, waves})) +
             (splits > 1 ? costs.decode_cluster : 0);
    };
    // A table often has room for far more keys than most sequences have.
    const float others =
        std::min(costs.short_sequence, costs.short_keys / static_cast<float>(sizes[1]));
    return time(1) + time(std::min(others + costs.long_tiles / static_cast<float>(tiles), 1.0F));
  };
}

/// TMA takes a copy for each 128 bytes of a page's rows, and cuts rows that end within a 64-byte
/// unit of memory. In decoding either can make it slower than cp.async, and in prefill only the
/// smallest pages do.
bool suits_tma(const Key& key, const Chip& chip) {
  if (!chip.has_tma() || key.number("STRIDED") != 0) return false;
  if (key.number("MIXED") != 0) return key.number("PAGE_SIZE") >= 4;
  const int row_bytes = tile_shape_of(key).head_dim * tile_shape_of(key).element_bytes;
  return key.number("PAGE_SIZE") >= 8 && row_bytes % 64 != 32 && row_bytes < 512;
}

/// A warp's tile should have about 8 KiB.
int widest_key_tile(const kernel::TileShape& shape, bool mixed) {
  const bool is_small = shape.key_bytes(32) + shape.value_bytes(32) <= 8 << 10;
  return is_small && (!mixed || shape.element_bytes == 1) ? 32 : 16;
}

/// Adds the widest prefill tile that fits beside this decode tile.
bool fit_prefill(Config& config, const Key& key, const Occupancy& occupancy, int use_wgmma) {
  const kernel::TileShape shape = tile_shape_of(key);
  const int height = 16 * config.num_warps;
  for (int width = use_wgmma != 0 ? 128 : 64; width >= std::min(height / 2, 32); width /= 2) {
    for (int stages = use_wgmma != 0 && width == 128 && shape.element_bytes == 2 ? 3 : 2;
         stages >= 2; --stages) {
      config.constants.insert_or_assign("USE_WGMMA", use_wgmma);
      float time =
          prefill_step(key, config, height, width) / static_cast<float>(width * config.num_warps);
      if (shape.element_bytes == 1) time *= costs.dequantising;
      if (config["USE_TMA"] == 0) time *= costs.gathering;
      const int key_bytes = (shape.head_dim + shape.value_dim) * std::max(shape.element_bytes, 2);
      config.constants["TILE_WIDTH"] = width;
      config.constants["TILE_STAGES"] = stages;
      config.constants["TILED_COST"] =
          static_cast<int>(100 * time * costs.mixed_block_bytes / static_cast<float>(key_bytes));
      if (has_spare_registers(key, {use_wgmma, height, width, config.num_warps, stages}) &&
          occupancy(config) != 0)
        return true;
    }
  }
  return false;
}

}  // namespace

std::vector<Estimate> paged_estimates(const Key& key, const Chip& chip,
                                      const Occupancy& occupancy) {
  const bool mixed = key.number("MIXED") != 0;
  const int widest = widest_key_tile(tile_shape_of(key), mixed);
  std::vector<Estimate> estimates;
  const auto add = [&](int clustered, int width, int warps, int use_wgmma) {
    for (const int stages : {2, 1}) {
      Config config = {{{"CLUSTERED", clustered},
                        {"USE_TMA", flag(suits_tma(key, chip))},
                        {"BLOCK_WIDTH", width}},
                       warps,
                       stages};
      if (mixed ? !fit_prefill(config, key, occupancy, use_wgmma)
                : (stages == 1 && warps > 1) || occupancy(config) == 0)
        continue;
      estimates.push_back({config});
      if (!mixed || estimates.size() == 1)
        estimates.back().time = decode_time_of(key, config, chip);
      return true;
    }
    return false;
  };
  for (int use_wgmma = 1; use_wgmma >= flag(!mixed); --use_wgmma) {
    for (const int warps : {8, 4, 2, 1}) {
      if (add(0, widest, warps, use_wgmma) || add(0, 16, warps, use_wgmma)) break;
    }
  }
  for (int width = 16; width <= widest; width *= 2) {
    for (const int warps : {4, 8}) add(1, width, warps, 0);
  }
  return estimates;
}

int decode_splits(std::int64_t query_tiles, std::int64_t keys, int width, int warps,
                  int multiprocessors) {
  std::int64_t wanted = (keys - 1) / (width * warps) + 1;
  // Two clusters in one GPC share its bandwidth. So the small GPC should have room for one, if each
  // block takes a whole multiprocessor.
  if (warps > 4 && query_tiles == multiprocessors / costs.gpc_multiprocessors + 1)
    wanted = std::min<std::int64_t>(wanted, costs.small_gpc);
  return cluster_blocks(query_tiles, wanted, multiprocessors);
}

}  // namespace nereid
