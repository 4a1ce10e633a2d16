// Which configs the paged kernels can run, and what each asks of the chip.
#include "operations/paged/operation.hpp"

#include <algorithm>

#include "kernel_templates/paged/params.h"
#include "operations/attention/mainloop_config.hpp"
#include "operations/attention/shape_class.hpp"
#include "operations/paged/cost_model.hpp"

namespace nereid {
namespace {

bool has_constant(const Key& key, std::string_view name) {
  return std::ranges::count(key.constants(), name, &KernelConstant::name) != 0;
}

void add_prefill(Specialisation& spec, const Meta& meta) {
  const Config& config = meta.config;
  const int use_wgmma = config["USE_WGMMA"];
  const int width = config["TILE_WIDTH"];
  if (meta.key.number("PREFIXES") != 0)
    require_power_of_two("TILE_WIDTH", width, config["BLOCK_WIDTH"], kernel::prefix_unit);
  require(width % config["BLOCK_WIDTH"] == 0 && width > 0 && width <= kernel::prefix_unit,
          "TILE_WIDTH must be a multiple of BLOCK_WIDTH, up to {}", kernel::prefix_unit);
  require(config["TILE_STAGES"] >= 2 && config["TILE_STAGES"] <= 6,
          "TILE_STAGES must be from 2 to 6");
  require(config["TILED_COST"] >= 1, "TILED_COST must be positive");
  const bool gathers_keys = config["USE_TMA"] == 0;
  specialise_mainloop(
      spec, meta,
      {use_wgmma, 16 * config.num_warps, width, config.num_warps, config["TILE_STAGES"],
       kernel::paged_control_bytes, gathers_keys || meta.key.number("PREFIXES") != 0,
       gathers_keys && meta.key.number("RAGGED") != 0});
  spec.path = "kernel_templates/paged/mixed.cuh";
  spec.blocks_per_multiprocessor = 1;
}

void specialise(Specialisation& spec, const Meta& meta) {
  const Key& key = meta.key;
  const Config& config = meta.config;
  const int width = config["BLOCK_WIDTH"];
  const int use_tma = config["USE_TMA"];
  const int clustered = config["CLUSTERED"];
  require_power_of_two("BLOCK_WIDTH", width, 16, 64);
  const bool decodes = !only_prefills(key) && key.number("INVARIANT") == 0;
  if (decodes) require_power_of_two("num_warps", config.num_warps, 1, 16);
  require(config.num_stages >= 1 && config.num_stages <= 8, "num_stages must be from 1 to 8");
  require(use_tma == 0 || use_tma == 1, "USE_TMA must be 0 or 1");
  require_supported(use_tma == 0 || meta.chip.has_tma(), "USE_TMA needs sm_90 or later");
  require_supported(use_tma == 0 || key.number("STRIDED") == 0,
                    "USE_TMA needs rows that are contiguous and 16-byte aligned");
  require(clustered == 0 || clustered == 1, "CLUSTERED must be 0 or 1");
  require(clustered == 0 || key.number("MIXED") == 0,
          "a kernel that prefills has no clusters, so CLUSTERED must be 0");
  require_supported(clustered == 0 || meta.chip.has_clusters(), "CLUSTERED needs sm_90 or later");
  require(width / kernel::piece_tokens(key.constant("PAGE_SIZE"), width) <= 32,
          "with an odd page size, BLOCK_WIDTH can be 32 at most");

  specialise_attention(spec, key);
  spec.path = "kernel_templates/paged/decode.cuh";
  spec.constants.try_emplace("TILED_COST", 0);
  spec.constants.try_emplace("TILE_WIDTH", 0);
  spec.constants.try_emplace("CACHE_BATCH", 0);
  if (spec.constants["CACHE_BATCH"] == Constant{whole_rows})
    spec.constants["PAGE_SIZE"] = kernel::whole_row;
  if (key.number("MIXED") != 0) add_prefill(spec, meta);
  const int height = kernel::decode_height(key.constant("GROUP"), key.number("RAGGED") != 0);
  spec.constants["DECODE_ROWS"] = height;
  spec.constants["DECODES"] = flag(decodes);
  // It is tiled for one query each, but still takes any number.
  if (spec.constants.erase("OFFSETS") != 0) spec.constants["RAGGED"] = 1;
  const std::size_t decode_bytes =
      kernel::paged_control_bytes + kernel::decode_tile_bytes(tile_shape_of(key), height, width,
                                                              config.num_warps, config.num_stages,
                                                              clustered != 0);
  if (decodes) spec.shared_bytes = std::max(spec.shared_bytes, decode_bytes);
}

}  // namespace

bool only_prefills(const Key& key) { return has_constant(key, "ONLY_PREFILLS"); }

bool has_offsets(const Key& key) {
  return key.number("RAGGED") != 0 || has_constant(key, "OFFSETS");
}

const JitKernel& paged_kernel() {
  static const auto& made = built_in<kernel::PagedParams>({.name = "paged",
                                                           .heuristics = specialise,
                                                           .perf_model = paged_estimates,
                                                           .unrecorded = {"OFFSETS", "CACHE_BATCH"},
                                                           .trial = paged_trial});
  return made;
}

}  // namespace nereid
