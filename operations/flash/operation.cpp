#include <algorithm>

#include "kernel_templates/attention/mainloop_sizes.h"
#include "kernel_templates/flash/params.h"
#include "operations/attention/mainloop_config.hpp"
#include "operations/attention/shape_class.hpp"
#include "operations/built_in.hpp"
#include "operations/flash/cost_model.hpp"

namespace nereid {
namespace {

void specialise(Specialisation& spec, const Meta& meta) {
  const Config& config = meta.config;
  const int width = config["BLOCK_WIDTH"];

  require(width >= 16 && width <= 256 && width % 16 == 0,
          "BLOCK_WIDTH must be a multiple of 16 up to 256");
  require(config.num_stages >= 2 && config.num_stages <= 8, "num_stages must be from 2 to 8");
  specialise_attention(spec, meta.key);
  specialise_mainloop(spec, meta,
                      {config["USE_WGMMA"], config["BLOCK_HEIGHT"], width, config.num_warps,
                       config.num_stages, kernel::mainloop_control_bytes});
  spec.path = "kernel_templates/flash/flash.cuh";
  require(config["SPLITS_KEYS"] == 0 || config["SPLITS_KEYS"] == 1, "SPLITS_KEYS must be 0 or 1");
  if (splits_keys(config)) {
    require(config["USE_WGMMA"] != 0, "SPLITS_KEYS needs USE_WGMMA");
    spec.shared_bytes = std::max<std::size_t>(
        spec.shared_bytes,
        kernel::mainloop_control_bytes +
            config["BLOCK_HEIGHT"] * tile_shape_of(meta.key).partial_row_bytes());
  }
  spec.constants["RESIDENT_BLOCKS"] = spec.blocks_per_multiprocessor;
}

}  // namespace

const JitKernel& flash_kernel() {
  static const auto& made = built_in<kernel::FlashParams>({.name = "flash",
                                                           .heuristics = specialise,
                                                           .uses_counter = true,
                                                           .perf_model = flash_estimates,
                                                           .trial = flash_trial});
  return made;
}

}  // namespace nereid
