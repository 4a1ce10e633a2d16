// Which configs the paged kernels can run, and what each asks of the chip.
#include "operations/paged/operation.hpp"

#include <algorithm>

#include "kernel_templates/paged/params.h"
#include "operations/attention/mainloop_config.hpp"
#include "operations/attention/shape_class.hpp"
#include "operations/paged/cost_model.hpp"

namespace nereid {
namespace {

void add_prefill(Specialisation& spec, const Meta& meta) {
  const Config& config = meta.config;
  const int use_wgmma = config["USE_WGMMA"];
  const int width = config["TILE_WIDTH"];
  require_power_of_two("TILE_WIDTH", width, config["BLOCK_WIDTH"], kernel::prefix_unit);
  require(config["TILE_STAGES"] >= 2 && config["TILE_STAGES"] <= 6,
          "TILE_STAGES must be from 2 to 6");
  require(config["TILED_COST"] >= 1, "TILED_COST must be positive");
  specialise_mainloop(
      spec, meta,
      {use_wgmma, 16 * config.num_warps, width, config.num_warps, config["TILE_STAGES"],
       kernel::paged_control_bytes, config["USE_TMA"] == 0 || meta.key.number("PREFIXES") != 0});
  spec.path = "kernel_templates/paged/mixed.cuh";
  spec.blocks_per_multiprocessor = 1;
}

void use_clusters(Specialisation& spec, const Meta& meta, int height) {
  require(meta.config["CLUSTERED"] == 1, "CLUSTERED must be 0 or 1");
  require(meta.key.number("MIXED") == 0 && meta.key.number("RAGGED") == 0,
          "only plain decoding uses clusters, so CLUSTERED must be 0");
  require_supported(meta.chip.has_clusters(), "CLUSTERED needs sm_90 or later");
  spec.path = "kernel_templates/paged/clustered.cuh";
  spec.shared_bytes +=
      hw::round_up(kernel::cluster_inbox_rows(height) * tile_shape_of(meta.key).partial_row_bytes(),
                   kernel::paged_control_bytes);
}

void specialise(Specialisation& spec, const Meta& meta) {
  const Key& key = meta.key;
  const Config& config = meta.config;
  const int width = config["BLOCK_WIDTH"];
  const int use_tma = config["USE_TMA"];
  require_power_of_two("BLOCK_WIDTH", width, 16, 64);
  require_power_of_two("num_warps", config.num_warps, 1, 16);
  require(config.num_stages >= 1 && config.num_stages <= 8, "num_stages must be from 1 to 8");
  require(use_tma == 0 || use_tma == 1, "USE_TMA must be 0 or 1");
  require_supported(use_tma == 0 || meta.chip.has_tma(), "USE_TMA needs sm_90 or later");
  require_supported(use_tma == 0 || key.number("STRIDED") == 0,
                    "USE_TMA needs rows that are contiguous and 16-byte aligned");
  require(width / kernel::piece_tokens(key.constant("PAGE_SIZE"), width) <= 32,
          "with an odd page size, BLOCK_WIDTH can be 32 at most");

  specialise_attention(spec, key);
  spec.path = "kernel_templates/paged/decode.cuh";
  spec.constants.try_emplace("TILED_COST", 0);
  spec.constants.try_emplace("CACHE_BATCH", 0);
  if (key.number("MIXED") != 0) add_prefill(spec, meta);
  const int height = kernel::decode_height(key.constant("GROUP"), key.number("RAGGED") != 0);
  const std::size_t decode_bytes =
      kernel::paged_control_bytes + kernel::decode_tile_bytes(tile_shape_of(key), height, width,
                                                              config.num_warps, config.num_stages);
  spec.shared_bytes = std::max(spec.shared_bytes, decode_bytes);

  if (config["CLUSTERED"] != 0) use_clusters(spec, meta, height);
}

}  // namespace

const JitKernel& paged_kernel() {
  static const auto& made = built_in<kernel::PagedParams>({.name = "paged",
                                                           .heuristics = specialise,
                                                           .perf_model = paged_estimates,
                                                           .trial = paged_trial});
  return made;
}

}  // namespace nereid
