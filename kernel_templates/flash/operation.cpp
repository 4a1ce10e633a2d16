// Which configs the two main loops can run, and what each asks of the chip.
#include "kernel_templates/flash/operation.hpp"

#include <algorithm>

#include "autotune/config.hpp"
#include "kernel_templates/attention/shape_class.hpp"
#include "kernel_templates/flash/params.h"

namespace nereid {
namespace {

using autotune::constant;
using autotune::Key;

constexpr int registers_per_multiprocessor = 65536;

void specialise_hopper(jit::KernelSpec& spec, const Key& key, const Config& config,
                       const jit::Chip& chip) {
  const kernel::TileShape shape = tile_shape_of(key);
  const int height = constant(config, "BLOCK_HEIGHT");
  const int width = constant(config, "BLOCK_WIDTH");
  require_supported(chip.has_wgmma(), "USE_WGMMA needs a Hopper GPU (sm_90a)");
  require_supported(
      shape.element_bytes != 4 && key.number("STRIDED") == 0,
      "USE_WGMMA needs 8-bit or 16-bit tensors whose rows are contiguous and 16-byte aligned");
  require(height >= 64 && height <= 256 && height % 64 == 0,
          "BLOCK_HEIGHT must be 64, 128, 192 or 256");
  require(config.num_warps == height / 16, "num_warps must be BLOCK_HEIGHT / 16");
  require(config.maxnreg == 0,
          "it divides the registers among its warps itself, so maxnreg must be left out");

  // All threads start with equal shares. The feeders then hand theirs to the consumers.
  const int consumers = 32 * config.num_warps;
  const int feeders = shape.element_bytes == 1 ? 256 : 128;
  const int share = registers_per_multiprocessor / (consumers + feeders) / 8 * 8;
  const int feeder_registers = height >= 192 ? 32 : 40;
  const int spare = share * (consumers + feeders) - feeder_registers * feeders;
  const int consumer_registers = std::min(spare / consumers / 8 * 8, 256);
  const int needed = shape.out_columns() / 2 + width / 2 + width / 4;
  require(needed + 24 <= consumer_registers,
          "its tiles take {} of a thread's {} registers; use smaller ones", needed,
          consumer_registers);

  const auto shared_bytes = [&](int query_stages) -> std::size_t {
    return kernel::hopper_shared_bytes(shape, height, width, config.num_stages, query_stages);
  };
  const int query_stages = shared_bytes(2) <= chip.shared_bytes ? 2 : 1;
  const bool trades = share < 256;
  spec.path = "kernel_templates/flash/hopper.cuh";
  spec.constants["QUERY_STAGES"] = query_stages;
  spec.constants["CONSUMER_REGISTERS"] = trades ? consumer_registers : 0;
  spec.constants["FEEDER_REGISTERS"] = trades ? feeder_registers : 0;
  spec.threads = consumers + feeders;
  spec.shared_bytes = shared_bytes(query_stages);
}

void specialise_portable(jit::KernelSpec& spec, const Key& key, const Config& config,
                         const jit::Chip& chip) {
  const kernel::TileShape shape = tile_shape_of(key);
  const int height = constant(config, "BLOCK_HEIGHT");
  const int width = constant(config, "BLOCK_WIDTH");
  require_power_of_two("num_warps", config.num_warps, 1, 8);
  const int row_blocks = height / 16 / config.num_warps;
  require(height == 16 * config.num_warps ||
              (height == 32 * config.num_warps && shape.element_bytes != 4),
          "BLOCK_HEIGHT must be 16 times num_warps, or 32 times except in f32");
  const int needed = row_blocks * (shape.out_columns() + width) / 2;
  require(needed <= 200, "its tiles take {} of a thread's 255 registers; use smaller ones", needed);

  spec.path = "kernel_templates/flash/portable.cuh";
  spec.shared_bytes =
      kernel::portable_shared_bytes(shape, height, width, config.num_stages, config.num_warps);
  constexpr std::size_t reserved_per_block = 1024;
  const auto fitting = static_cast<int>((chip.shared_bytes + reserved_per_block) /
                                        (spec.shared_bytes + reserved_per_block));
  spec.blocks_per_multiprocessor =
      std::clamp(fitting, 1, registers_per_multiprocessor / 256 / spec.threads);
  spec.constants["RESIDENT_BLOCKS"] = spec.blocks_per_multiprocessor;
}

void specialise(jit::KernelSpec& spec, const Key& key, const Config& config,
                const jit::Chip& chip) {
  const int width = constant(config, "BLOCK_WIDTH");
  const int use_wgmma = constant(config, "USE_WGMMA");
  require(width >= 16 && width <= 256 && width % 16 == 0,
          "BLOCK_WIDTH must be a multiple of 16 up to 256");
  require(config.num_stages >= 2 && config.num_stages <= 8, "num_stages must be from 2 to 8");
  require(use_wgmma == 0 || use_wgmma == 1, "USE_WGMMA must be 0 or 1");
  specialise_attention(spec, key);
  (use_wgmma == 1 ? specialise_hopper : specialise_portable)(spec, key, config, chip);
}

}  // namespace

const autotune::Operation& flash_operation() {
  static const autotune::Operation operation(
      "flash", embedded_files().at("kernel_templates/flash/configs.yaml"), specialise, flash_trial);
  return operation;
}

}  // namespace nereid
