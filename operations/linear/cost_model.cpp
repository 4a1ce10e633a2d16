// The default configs of quantized_linear.
#include <algorithm>

#include "operations/linear/operation.hpp"

namespace nereid {
namespace {

// For one multiprocessor of an H200. They are estimates from its peak rates, and are not fitted.
constexpr float loaded_bytes_per_us = 50e3F;
constexpr float dequantised_weights_per_us = 200e3F;
constexpr float wgmma_products_per_us = 3.4e6F;
constexpr float mma_products_per_us = 2e6F;
constexpr float merged_bytes_per_us = 30e3F;
constexpr float block_us = 1.5F;
constexpr float cluster_us = 0.7F;

struct Candidate {
  kernel::LinearTile tile;
  bool use_wgmma;
  int splits;
  int column_tiles;
  int chunks;  // Of one block.
  int resident_tiles;

  [[nodiscard]] Config config() const {
    return {{{"USE_WGMMA", use_wgmma ? 1 : 0},
             {"BLOCK_M", tile.rows},
             {"BLOCK_N", tile.columns},
             {"WARP_N", tile.warp_columns},
             {"SPLITS", splits}},
            tile.warps};
  }

  /// In microseconds.
  [[nodiscard]] float operator()(const Key::ExactSizes& sizes) const {
    const std::int64_t rows = sizes[0];
    const auto over = [](std::int64_t amount, float rate) {
      return static_cast<float>(amount) / rate;
    };
    const std::int64_t depth = std::int64_t{chunks} * tile.format.depth();
    const std::int64_t weights =
        hw::round_up(chunks, tile.slices()) * std::int64_t{tile.format.depth()} * tile.columns;
    const float loads = over(std::int64_t{chunks} * tile.strips() * tile.format.bytes() +
                                 2 * depth * std::min<std::int64_t>(rows, tile.rows),
                             loaded_bytes_per_us);
    const float arithmetic =
        over(weights, dequantised_weights_per_us) +
        over(weights * tile.rows, use_wgmma ? wgmma_products_per_us : mma_products_per_us);
    const float merge =
        splits > 1 ? cluster_us + over(tile.partial_bytes(), merged_bytes_per_us) : 0;
    // The two overlap, but never wholly.
    const float block = std::max(loads, arithmetic) + std::min(loads, arithmetic) / 8;
    const std::int64_t waves = cdiv(cdiv(rows, tile.rows) * column_tiles, resident_tiles);
    return static_cast<float>(waves) * (block_us + block + merge);
  }
};

/// As many slices as leave three stages, so that narrow tiles still have many warps.
kernel::LinearTile with_slices(kernel::LinearTile tile, const Chip& chip) {
  const int most_warps = tile.rows * tile.warp_strips() <= 32 ? 16 : 8;
  tile.warps = tile.slice_warps() * std::clamp(most_warps / tile.slice_warps(), 1, 8);
  while (tile.slices() > 1 && fitting_stages(tile, chip) < 3) tile.warps -= tile.slice_warps();
  return tile;
}

/// With few rows, mma.sync's narrow tiles fill the GPU with no cluster. wgmma takes 64 outputs at
/// once.
bool suits_wgmma(int rows, const Chip& chip) { return chip.has_wgmma() && rows > 16; }

std::vector<kernel::LinearTile> tiles_for(const kernel::ChunkFormat& format, const Chip& chip) {
  constexpr int most_mma_sums = 128 * 128;  // A larger tile spills.
  std::vector<kernel::LinearTile> tiles;
  const auto add = [&](int rows, int columns, bool has_wide_warps) {
    tiles.push_back(with_slices({format, rows, columns, has_wide_warps ? 32 : 16, 0}, chip));
  };
  for (const int rows : {8, 16}) {
    for (const int columns : {32, 48, 64, 128, 256}) add(rows, columns, false);
  }
  for (const int rows : {32, 64, 128, 256}) {
    for (const int columns : {64, 128, 192, 256}) {
      if (chip.has_wgmma()) {
        add(rows, columns, columns == 256);
      } else if (rows < 256 && columns != 192 && rows * columns <= most_mma_sums) {
        add(rows, columns, rows < 128);
      }
    }
  }
  return tiles;
}

std::vector<Candidate> candidates_for(const Key& key, const Chip& chip) {
  const kernel::ChunkFormat format = chunk_format_of(key);
  const int chunks = hw::ceil_div(key.constant("DEPTH"), format.depth());
  const int most_splits = chip.has_clusters() ? std::min({chip.largest_cluster, chunks, 4}) : 1;
  std::vector<Candidate> all;
  for (const kernel::LinearTile& tile : tiles_for(format, chip)) {
    for (int splits = 1; splits <= most_splits; ++splits) {
      // Clusters larger than a pair leave some of each GPC idle.
      const int usable = chip.multiprocessors - (splits > 2 ? chip.multiprocessors / 11 : 0);
      if (usable < splits) break;
      all.push_back({tile, suits_wgmma(tile.rows, chip), splits,
                     hw::ceil_div(key.constant("OUTPUTS"), tile.columns),
                     hw::ceil_div(chunks, splits), usable / splits});
    }
  }
  return all;
}

}  // namespace

std::vector<Estimate> linear_estimates(const Key& key, const Chip& chip,
                                       const Occupancy& occupancy) {
  std::vector<Candidate> candidates = candidates_for(key, chip);
  std::vector<Estimate> estimates;
  // Only the quickest at each of these sizes is kept, so that a layer needs few kernels.
  for (const int rows : {8, 16, 32, 64, 128, 192, 256, 384, 512, 1024, 2048, 16384}) {
    while (!candidates.empty()) {
      const auto best = std::ranges::min_element(
          candidates, {}, [&](const Candidate& each) { return each({rows}); });
      const Config config = best->config();
      if (std::ranges::count(estimates, config, &Estimate::config) != 0) break;
      if (occupancy(config) != 0) {
        estimates.push_back({config, *best});
        break;
      }
      candidates.erase(best);
    }
  }
  return estimates;
}

}  // namespace nereid
