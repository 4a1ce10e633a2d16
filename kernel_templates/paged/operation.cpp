// Which configs the paged kernels can run, and what each asks of the chip.
#include "kernel_templates/paged/operation.hpp"

#include <algorithm>

#include "autotune/config.hpp"
#include "kernel_templates/attention/shape_class.hpp"
#include "kernel_templates/attention/tile_loop.hpp"
#include "kernel_templates/paged/params.h"
#include "support/lasting.hpp"

namespace nereid {
namespace {

using autotune::constant;
using autotune::Key;

void add_tile_loop(jit::KernelSpec& spec, const Key& key, const Config& config,
                   const jit::Chip& chip) {
  const int use_wgmma = constant(config, "USE_WGMMA");
  const int width = constant(config, "TILE_WIDTH");
  require_power_of_two("TILE_WIDTH", width, constant(config, "BLOCK_WIDTH"), kernel::prefix_unit);
  require(constant(config, "TILE_STAGES") >= 2 && constant(config, "TILE_STAGES") <= 6,
          "TILE_STAGES must be from 2 to 6");
  require(constant(config, "TILED_COST") >= 1, "TILED_COST must be positive");
  specialise_tile_loop(spec, key,
                       {use_wgmma, 16 * config.num_warps, width, config.num_warps,
                        constant(config, "TILE_STAGES"), kernel::paged_control_bytes},
                       chip);
  spec.path = "kernel_templates/paged/mixed.cuh";
  spec.blocks_per_multiprocessor = 1;
}

void specialise(jit::KernelSpec& spec, const Key& key, const Config& config,
                const jit::Chip& chip) {
  const int width = constant(config, "BLOCK_WIDTH");
  const int use_tma = constant(config, "USE_TMA");
  require_power_of_two("BLOCK_WIDTH", width, 16, 64);
  require_power_of_two("num_warps", config.num_warps, 1, 16);
  require(config.num_stages >= 1 && config.num_stages <= 8, "num_stages must be from 1 to 8");
  require(use_tma == 0 || use_tma == 1, "USE_TMA must be 0 or 1");
  require_supported(use_tma == 0 || chip.has_tma(), "USE_TMA needs sm_90 or later");
  require_supported(use_tma == 0 || key.number("STRIDED") == 0,
                    "USE_TMA needs rows that are contiguous and 16-byte aligned");
  require(width / kernel::piece_tokens(key.constant("PAGE_SIZE"), width) <= 32,
          "with an odd page size, BLOCK_WIDTH can be 32 at most");

  specialise_attention(spec, key);
  spec.path = "kernel_templates/paged/decode.cuh";
  spec.constants.try_emplace("TILED_COST", 0);
  if (key.number("MIXED") != 0) add_tile_loop(spec, key, config, chip);
  const int height = kernel::stream_height(key.constant("GROUP"), key.number("RAGGED") != 0);
  const std::size_t streaming =
      kernel::paged_control_bytes + kernel::stream_tile_bytes(tile_shape_of(key), height, width,
                                                              config.num_warps, config.num_stages);
  spec.shared_bytes = std::max(spec.shared_bytes, streaming);

  spec.cluster_blocks = std::max(config.num_ctas, 1);
  spec.constants["NUM_CTAS"] = spec.cluster_blocks;
  if (spec.cluster_blocks == 1) return;
  require_supported(chip.has_tma(), "clusters need sm_90 or later");
  require(key.number("MIXED") == 0 && key.number("RAGGED") == 0,
          "only plain decoding uses clusters, so num_ctas must be 1");
  spec.path = "kernel_templates/paged/clustered.cuh";
  spec.shared_bytes +=
      hw::round_up(kernel::inbox_bytes(key.constant("VALUE_DIM"), height, spec.cluster_blocks),
                   kernel::paged_control_bytes);
}

}  // namespace

const autotune::Operation& paged_operation() {
  static const auto& operation = lasting<autotune::Operation>(
      "paged", embedded_files().at("kernel_templates/paged/configs.yaml"), specialise, paged_trial);
  return operation;
}

}  // namespace nereid
