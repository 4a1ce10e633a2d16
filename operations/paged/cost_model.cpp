#include "operations/paged/cost_model.hpp"

#include "kernel_templates/paged/params.h"
#include "operations/attention/cost_model.hpp"
#include "operations/attention/mainloop_config.hpp"
#include "operations/attention/shape_class.hpp"
#include "operations/paged/operation.hpp"

namespace nereid {
namespace {

/// The lengths are on the device, and the table's room says nothing of them. So all that the host
/// can tell is whether each query tile could have blocks of its own. A batch with offsets is likely
/// skewed, so that it would fall back on stream-K unless each has a full cluster.
auto decode_time_of(const Key& key, const Config& config, const Chip& chip) {
  const int blocks_each = has_offsets(key) ? kernel::most_cluster_blocks : 1;
  return [room = chip.multiprocessors / blocks_each, clustered = config["CLUSTERED"] != 0,
          per_head = kernel::decode_query_tiles(key.constant("GROUP"), key.constant("VALUE_DIM"))](
             const Key::ExactSizes& sizes) {
    return clustered == (sizes[0] * per_head <= room) ? 1.0F : 2.0F;
  };
}

/// The sum of the times for fresh prompts and for a past, since either may be on the device.
auto prefill_time_of(const Key& key, const Config& config, const Chip& chip) {
  return [tiles = PrefillTiles(key, config, 16 * config.num_warps, config["TILE_WIDTH"]),
          blocks = chip.multiprocessors](const Key::ExactSizes& sizes) {
    const auto time = [&](std::int64_t past) {
      const Waves waves = tiles.waves(sizes[0], sizes[1], past + sizes[1], false, blocks);
      const float split =
          waves.tiles / waves.slots * (waves.overhead + (waves.longest + waves.shortest) / 2) +
          waves.overhead + waves.merge;
      return std::min(waves.time(), split) + tiles.step();
    };
    return time(0) + time(costs.likely_past);
  };
}

/// TMA takes a copy for each 128 bytes of a page's rows, and cuts rows that end within a 64-byte
/// unit of memory. In decoding either can make it slower than cp.async, and in prefill only the
/// smallest pages do.
bool suits_tma(const Key& key, const Chip& chip) {
  if (!chip.has_tma() || key.number("STRIDED") != 0) return false;
  if (key.number("MIXED") != 0) return key.number("PAGE_SIZE") >= costs.least_prefill_tma_page;
  const int row_bytes = tile_shape_of(key).head_dim * tile_shape_of(key).element_bytes;
  return key.number("PAGE_SIZE") >= costs.least_tma_page && row_bytes % 64 != 32 &&
         row_bytes <= costs.most_tma_row_bytes;
}

int widest_key_tile(const kernel::TileShape& shape, bool mixed) {
  const bool is_small = shape.key_bytes(32) + shape.value_bytes(32) <= costs.decode_tile_bytes;
  return is_small && (!mixed || shape.element_bytes == 1) ? 32 : 16;
}

/// Adds the widest prefill tile that fits beside this decode tile.
bool fit_prefill(Config& config, const Key& key, const Occupancy& occupancy, int use_wgmma) {
  const kernel::TileShape shape = tile_shape_of(key);
  const int height = 16 * config.num_warps;
  for (const int width : {128, 64, 32, 16}) {
    if (width > (use_wgmma != 0 ? 128 : 64) || width < std::min(height / 2, 32)) continue;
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

/// Fewer warps are better than a single stage.
bool decodes_with(const Config& config, const Occupancy& occupancy) {
  return (config.num_stages > 1 || config.num_warps == 1) && occupancy(config) != 0;
}

/// Only the configs that may be the default get a time. The others are fallbacks.
void add_estimate(std::vector<Estimate>& estimates, const Key& key, const Config& config,
                  const Chip& chip) {
  estimates.push_back({config});
  if (only_prefills(key) && config["USE_WGMMA"] == estimates.front().config["USE_WGMMA"]) {
    estimates.back().time = prefill_time_of(key, config, chip);
  } else if (key.number("MIXED") == 0 || estimates.size() == 1) {
    estimates.back().time = decode_time_of(key, config, chip);
  }
}

}  // namespace

std::vector<Estimate> paged_estimates(const Key& key, const Chip& chip,
                                      const Occupancy& occupancy) {
  const bool mixed = key.number("MIXED") != 0;
  const int widest = only_prefills(key) ? 16 : widest_key_tile(tile_shape_of(key), mixed);
  std::vector<Estimate> estimates;
  const auto add = [&](int clustered, int width, int warps, int use_wgmma) {
    for (const int stages : {2, 1}) {
      Config config = {{{"CLUSTERED", clustered},
                        {"USE_TMA", flag(suits_tma(key, chip))},
                        {"BLOCK_WIDTH", width}},
                       warps,
                       stages};
      if (!(mixed ? fit_prefill(config, key, occupancy, use_wgmma)
                  : decodes_with(config, occupancy)))
        continue;
      add_estimate(estimates, key, config, chip);
      return true;
    }
    return false;
  };
  for (const int clustered : {0, 1}) {
    for (int use_wgmma = 1; use_wgmma >= flag(!mixed); --use_wgmma) {
      const bool has_heights = only_prefills(key) && use_wgmma != 0;
      for (const int warps : {8, 4, 2, 1}) {
        if ((add(clustered, widest, warps, use_wgmma) || add(clustered, 16, warps, use_wgmma)) &&
            !has_heights)
          break;
      }
    }
  }
  return estimates;
}

int decode_cluster_blocks(std::int64_t query_tiles, const Selection& selection) {
  for (int blocks = kernel::most_cluster_blocks; blocks > 1; --blocks) {
    const int clusters = selection.resident_clusters(blocks);
    if (clusters >= query_tiles &&
        static_cast<float>(clusters * blocks) >=
            costs.cluster_coverage * static_cast<float>(selection.multiprocessors()))
      return blocks;
  }
  return 1;
}

}  // namespace nereid
