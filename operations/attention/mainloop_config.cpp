#include "operations/attention/mainloop_config.hpp"

#include <algorithm>

#include "kernel_templates/attention/mainloop_sizes.h"
#include "operations/attention/shape_class.hpp"
#include "support/dtype.hpp"

namespace nereid {
namespace {

constexpr int registers_per_multiprocessor = 65536;

/// A consumer's. All threads of a block start with equal shares, and the producers then hand over
/// what they can spare.
struct Registers {
  int producers = 0;  // Threads.
  int per_producer = 0;
  int for_tiles = 0;
  int available = 0;

  Registers(const Key& key, const MainloopConfig& config) {
    const kernel::TileShape shape = tile_shape_of(key);
    const int consumers = 32 * std::max(config.num_warps, 1);
    if (config.use_wgmma == 0) {
      for_tiles = config.height * (shape.out_columns() + config.width) / consumers;
    } else if (shape.element_bytes == 4) {
      producers = 256;
      per_producer = config.height >= 192 ? 48 : 56;
      for_tiles = (shape.out_columns() + kernel::f32_sum_columns(shape) + config.width) / 2;
    } else {
      producers = 128;
      per_producer = shape.element_bytes == 1 || config.gathers ? 56 : 40;
      if (config.splits_and_gathers) per_producer = 72;
      if (config.height >= 192) per_producer = 32;
      for_tiles = shape.out_columns() / 2 + config.width / 2 + config.width / 4;
    }
    const int share = registers_per_multiprocessor / (consumers + producers) / 8 * 8;
    available = std::min(
        (share * (consumers + producers) - per_producer * producers) / consumers / 8 * 8, 256);
  }

  void check(int besides) const {
    require(for_tiles + besides <= available,
            "its tiles take {} of a thread's {} registers; use smaller ones", for_tiles, available);
  }
};

void divide_warpgroups(Specialisation& spec, const Meta& meta, const MainloopConfig& config) {
  require_supported(meta.chip.has_wgmma(), "USE_WGMMA needs a Hopper GPU (sm_90a)");
  require(config.num_warps % 4 == 0 && config.num_warps <= 16,
          "with USE_WGMMA, num_warps must be 4, 8, 12 or 16");
  require(config.height == 16 * config.num_warps, "BLOCK_HEIGHT must be 16 times num_warps");
  require(meta.config.maxnreg == 0,
          "it divides the registers among its warps itself, so maxnreg must be left out");
  const Registers registers(meta.key, config);
  registers.check(24);
  spec.threads = 32 * config.num_warps + registers.producers;
  if (registers_per_multiprocessor / spec.threads >= 256) return;
  spec.constants["CONSUMER_REGISTERS"] = registers.available;
  spec.constants["PRODUCER_REGISTERS"] = registers.per_producer;
}

void specialise_hopper(Specialisation& spec, const Meta& meta, const MainloopConfig& config) {
  const kernel::TileShape shape = tile_shape_of(meta.key);
  require_supported(meta.key.number("STRIDED") == 0,
                    "except in f32, USE_WGMMA needs rows that are contiguous and 16-byte aligned");
  divide_warpgroups(spec, meta, config);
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
  divide_warpgroups(spec, meta, config);
  spec.shared_bytes =
      config.control_bytes + kernel::f32_tile_bytes(tile_shape_of(meta.key), config.height,
                                                    config.width, config.num_stages);
}

void specialise_mma(Specialisation& spec, const Meta& meta, const MainloopConfig& config) {
  const kernel::TileShape shape = tile_shape_of(meta.key);
  require(config.num_warps >= 1 && config.num_warps <= 12, "num_warps must be from 1 to 12");
  require(config.height == 16 * config.num_warps ||
              (config.height == 32 * config.num_warps && shape.element_bytes != 4),
          "BLOCK_HEIGHT must be 16 times num_warps, or 32 times except in f32");
  Registers registers(meta.key, config);
  if (meta.config.maxnreg != 0)
    registers.available = std::min(registers.available, meta.config.maxnreg);
  registers.check(56);

  spec.shared_bytes =
      config.control_bytes + kernel::mma_tile_bytes(shape, config.height, config.width,
                                                    config.num_stages, config.num_warps);
  constexpr std::size_t reserved_per_block = 1024;
  const auto fitting = static_cast<int>((meta.chip.shared_bytes + reserved_per_block) /
                                        (spec.shared_bytes + reserved_per_block));
  spec.blocks_per_multiprocessor =
      std::clamp(fitting, 1, registers_per_multiprocessor / registers.available / spec.threads);
}

}  // namespace

bool has_spare_registers(const Key& key, const MainloopConfig& config) {
  const Registers registers(key, config);
  const int for_mask = key.number("MASK") != 0 ? 12 : 0;
  const bool is_f32 = key.dtype("DTYPE") == Dtype::f32;
  // A warp on mma.sync also holds its queries, but takes two blocks of rows in halves.
  const int operands =
      config.height == 16 * config.num_warps ? key.constant("HEAD_DIM") / (is_f32 ? 2 : 8) : 0;
  if (config.use_wgmma == 0) return config.width == 16 || registers.for_tiles + operands <= 192;
  return registers.for_tiles + (key.at("BIAS") != Constant{0} ? config.width + 6 : for_mask) +
             (key.number("CAUSAL") != 0 && !is_f32 ? 4 : 0) + (key.number("ALIBI") != 0 ? 6 : 0) <=
         registers.available - registers.available / 5;
}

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
