#include "operations/attention/mainloop_config.hpp"

#include <algorithm>

#include "kernel_templates/attention/mainloop_sizes.h"
#include "operations/attention/shape_class.hpp"
#include "support/dtype.hpp"

namespace nereid {
namespace {

constexpr int registers_per_multiprocessor = 65536;

/// All threads start with equal shares of the registers. The producers then hand the consumers what
/// they can spare, of which the tiles take `needed`.
void divide_warpgroups(Specialisation& spec, const Meta& meta, const MainloopConfig& config,
                       int producers, int producer_registers, int needed) {
  require_supported(meta.chip.has_wgmma(), "USE_WGMMA needs a Hopper GPU (sm_90a)");
  require(config.height >= 64 && config.height <= 256 && config.height % 64 == 0,
          "BLOCK_HEIGHT must be 64, 128, 192 or 256");
  require(config.num_warps == config.height / 16, "num_warps must be BLOCK_HEIGHT / 16");
  require(meta.config.maxnreg == 0,
          "it divides the registers among its warps itself, so maxnreg must be left out");

  const int consumers = 32 * config.num_warps;
  const int share = registers_per_multiprocessor / (consumers + producers) / 8 * 8;
  const int spare = share * (consumers + producers) - producer_registers * producers;
  const int consumer_registers = std::min(spare / consumers / 8 * 8, 256);
  require(needed + 24 <= consumer_registers,
          "its tiles take {} of a thread's {} registers; use smaller ones", needed,
          consumer_registers);

  const bool trades = share < 256;
  spec.constants["CONSUMER_REGISTERS"] = trades ? consumer_registers : 0;
  spec.constants["PRODUCER_REGISTERS"] = trades ? producer_registers : 0;
  spec.threads = consumers + producers;
}

void specialise_hopper(Specialisation& spec, const Meta& meta, const MainloopConfig& config) {
  const kernel::TileShape shape = tile_shape_of(meta.key);
  require_supported(meta.key.number("STRIDED") == 0,
                    "except in f32, USE_WGMMA needs rows that are contiguous and 16-byte aligned");
  const int wanted = shape.element_bytes == 1 || config.gathers ? 56 : 40;
  const int producer_registers = config.height >= 192 ? 32 : wanted;
  divide_warpgroups(spec, meta, config, 128, producer_registers,
                    shape.out_columns() / 2 + config.width / 2 + config.width / 4);
  const auto shared_bytes = [&](int query_stages) -> std::size_t {
    return config.control_bytes + kernel::hopper_tile_bytes(shape, size_of(meta.key.dtype("DTYPE")),
                                                            config.height, config.width,
                                                            config.num_stages, query_stages);
  };
  const int query_stages = shared_bytes(2) <= meta.chip.shared_bytes ? 2 : 1;
  spec.constants["QUERY_STAGES"] = query_stages;
  spec.shared_bytes = shared_bytes(query_stages);
}

void specialise_f32(Specialisation& spec, const Meta& meta, const MainloopConfig& config) {
  const kernel::TileShape shape = tile_shape_of(meta.key);
  divide_warpgroups(spec, meta, config, 256, config.height >= 192 ? 48 : 56,
                    (shape.out_columns() + kernel::f32_sum_columns(shape) + config.width) / 2);
  spec.shared_bytes = config.control_bytes +
                      kernel::f32_tile_bytes(shape, config.height, config.width, config.num_stages);
}

void specialise_mma(Specialisation& spec, const Meta& meta, const MainloopConfig& config) {
  const kernel::TileShape shape = tile_shape_of(meta.key);
  const int height = config.height;
  const int width = config.width;
  require(config.num_warps >= 1 && config.num_warps <= 12, "num_warps must be from 1 to 12");
  const int row_blocks = height / 16 / config.num_warps;
  require(height == 16 * config.num_warps ||
              (height == 32 * config.num_warps && shape.element_bytes != 4),
          "BLOCK_HEIGHT must be 16 times num_warps, or 32 times except in f32");
  const int needed = row_blocks * (shape.out_columns() + width) / 2;
  const int registers = std::min(meta.config.maxnreg != 0 ? meta.config.maxnreg : 256,
                                 registers_per_multiprocessor / spec.threads);
  require(needed + 56 <= registers,
          "its tiles take {} of a thread's {} registers; use smaller ones", needed, registers);

  spec.shared_bytes =
      config.control_bytes +
      kernel::mma_tile_bytes(shape, height, width, config.num_stages, config.num_warps);
  constexpr std::size_t reserved_per_block = 1024;
  const auto fitting = static_cast<int>((meta.chip.shared_bytes + reserved_per_block) /
                                        (spec.shared_bytes + reserved_per_block));
  spec.blocks_per_multiprocessor =
      std::clamp(fitting, 1, registers_per_multiprocessor / registers / spec.threads);
}

}  // namespace

void specialise_mainloop(Specialisation& spec, const Meta& meta, const MainloopConfig& config) {
  require(config.use_wgmma == 0 || config.use_wgmma == 1, "USE_WGMMA must be 0 or 1");
  spec.constants["TILE_HEIGHT"] = config.height;
  spec.constants["TILE_WIDTH"] = config.width;
  spec.constants["TILE_STAGES"] = config.num_stages;
  spec.constants["QUERY_STAGES"] = 1;
  spec.constants["CONSUMER_REGISTERS"] = 0;
  spec.constants["PRODUCER_REGISTERS"] = 0;
  if (config.use_wgmma == 0) return specialise_mma(spec, meta, config);
  (meta.key.dtype("DTYPE") == Dtype::f32 ? specialise_f32 : specialise_hopper)(spec, meta, config);
}

}  // namespace nereid
