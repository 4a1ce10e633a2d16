#include "operations/linear/operation.hpp"

#include <algorithm>

#include "operations/built_in.hpp"
#include "support/fail.hpp"

namespace nereid {
namespace {

constexpr int most_stages = 8;

kernel::LinearTile checked_tile(const Meta& meta) {
  const Config& config = meta.config;
  const kernel::LinearTile tile = {chunk_format_of(meta.key), config["BLOCK_M"], config["BLOCK_N"],
                                   config["WARP_N"], config.num_warps};
  require(tile.rows >= 8 && tile.rows <= 256 && tile.rows % 8 == 0,
          "BLOCK_M must be a multiple of 8 up to 256");
  require(tile.warp_columns == 16 || tile.warp_columns == 32, "WARP_N must be 16 or 32");
  require(tile.columns > 0 && tile.columns % tile.warp_columns == 0,
          "BLOCK_N must be a multiple of WARP_N");
  require(tile.warps <= 16 && tile.warps % tile.slice_warps() == 0 && tile.slices() <= 8,
          "num_warps must be 1 to 8 times BLOCK_N / WARP_N, and 16 at most");
  require(config["USE_WGMMA"] == 0 || config["USE_WGMMA"] == 1, "USE_WGMMA must be 0 or 1");
  if (config["USE_WGMMA"] != 0) {
    require_supported(meta.chip.has_wgmma(), "USE_WGMMA needs a Hopper GPU (sm_90a)");
    require(tile.rows % 16 == 0 && tile.slice_warps() % 4 == 0,
            "with USE_WGMMA, BLOCK_M must be a multiple of 16, and BLOCK_N of 4 times WARP_N");
  }
  const int most_splits = meta.chip.has_clusters() ? std::min(meta.chip.largest_cluster, 8) : 1;
  require(config["SPLITS"] >= 1 && config["SPLITS"] <= most_splits,
          "SPLITS must be from 1 to {} here", most_splits);
  require(config.maxnreg == 0, "maxnreg must be left out");
  return tile;
}

/// The producer is one warp, unless the consumers need the registers that a whole warpgroup can
/// hand over.
void divide_registers(Specialisation& spec, const Meta& meta, const kernel::LinearTile& tile,
                      bool scales_sums) {
  constexpr int besides_tiles = 32;
  constexpr int per_producer = 32;
  constexpr int for_codes = 8;
  const int for_operands = meta.config["USE_WGMMA"] != 0 ? tile.format.depth() / 4 : 16;
  const int for_sums = tile.rows / 2 * (scales_sums ? 2 : 1);
  const int needed = tile.warp_strips() * (for_sums + for_operands + for_codes) + besides_tiles;
  int warps = tile.warps + (meta.chip.has_tma() ? 1 : 0);
  // Each quarter of a multiprocessor has 512 registers for each lane.
  const int per_quarter = hw::ceil_div(warps, 4);
  int available = std::min(512 / per_quarter / 8 * 8, 256);
  const bool hands_over = needed > available && meta.config["USE_WGMMA"] != 0 && tile.warps > 4;
  if (hands_over) {
    warps = tile.warps + 4;
    available = (available * per_quarter - per_producer) / (per_quarter - 1) / 8 * 8;
  }
  require(needed <= available, "its tiles take {} of a thread's {} registers; use smaller ones",
          needed, available);
  spec.threads = 32 * warps;
  spec.constants["THREADS"] = spec.threads;
  spec.constants["CONSUMER_REGISTERS"] = hands_over ? available : 0;
  spec.constants["PRODUCER_REGISTERS"] = hands_over ? per_producer : 0;
}

void specialise(Specialisation& spec, const Meta& meta) {
  const kernel::LinearTile tile = checked_tile(meta);
  const int stages = meta.config.num_stages != 0
                         ? meta.config.num_stages
                         : std::clamp(fitting_stages(tile, meta.chip), 2, most_stages);
  require(stages >= 2 && stages <= most_stages, "num_stages must be from 2 to {}", most_stages);
  const bool is_clustered = meta.config["SPLITS"] > 1;
  const bool scales_sums = meta.config["USE_WGMMA"] == 0 && 4 * tile.rows <= tile.format.group_size;
  divide_registers(spec, meta, tile, scales_sums);
  spec.path = "kernel_templates/linear/linear.cuh";
  spec.shared_bytes = kernel::linear_control_bytes +
                      std::max(stages * tile.stage_bytes(),
                               is_clustered || tile.slices() > 1 ? tile.partial_bytes() : 0);
  const auto set = [&](const char* name, bool on) { spec.constants[name] = on ? 1 : 0; };
  set("CLUSTERED", is_clustered);
  set("SCALES_SUMS", scales_sums);
  set("STRIDED", false);
  set("USE_TMA", meta.chip.has_tma());
  set("WHOLE_SLABS", meta.key.number("DEPTH") % kernel::slab_depth == 0);
  spec.constants["NUM_STAGES"] = stages;
  // These only choose the config and the grid, so layers of different sizes share kernels.
  for (const char* name : {"DEPTH", "OUTPUTS", "SPLITS"}) spec.constants.erase(name);
}

const JitKernel& converter(const char* name, const char* path) {
  return lasting<JitKernel>(KernelDefinition{
      .name = name,
      .parameters = {{"params", struct_type<kernel::ConversionParams>()}},
      .heuristics = [path](Specialisation& spec, const Meta&) { spec.path = path; },
      .configs = {{.num_warps = kernel::conversion_threads / 32}},
  });
}

}  // namespace

const JitKernel& linear_kernel() {
  static const auto& made = built_in<kernel::LinearParams>({.name = "linear",
                                                            .heuristics = specialise,
                                                            .perf_model = linear_estimates,
                                                            .trial = linear_trial});
  return made;
}

kernel::ChunkFormat chunk_format_of(const Key& key) {
  return {key.constant("BITS"), key.constant("GROUP_SIZE"), key.constant("HAS_ZEROS") != 0};
}

int fitting_stages(const kernel::LinearTile& tile, const Chip& chip) {
  return (static_cast<int>(chip.shared_bytes) - kernel::linear_control_bytes) / tile.stage_bytes();
}

Untuned weight_packer(int bits) {
  static const JitKernel& made =
      converter("nereid_linear_pack", "kernel_templates/linear/pack.cuh");
  return {made, {{{"BITS", bits}}, {}}};
}

Untuned weight_unpacker(int bits) {
  static const JitKernel& made =
      converter("nereid_linear_unpack", "kernel_templates/linear/unpack.cuh");
  return {made, {{{"BITS", bits}}, {}}};
}

Untuned weight_dequantizer(int bits, Dtype dtype) {
  static const JitKernel& made =
      converter("nereid_linear_dequantize", "kernel_templates/linear/dense.cuh");
  return {made, {{{"BITS", bits}, {"DTYPE", dtype}}, {}}};
}

Untuned input_gatherer(int inputs, bool has_plain_rows) {
  static const auto& made = lasting<JitKernel>(KernelDefinition{
      .name = "nereid_linear_gather",
      .parameters = {{"params", struct_type<kernel::GatherParams>()}},
      .heuristics =
          [](Specialisation& spec, const Meta& meta) {
            spec.path = "kernel_templates/linear/gather.cuh";
            spec.shared_bytes = meta["STAGED"] * 2 * kernel::most_staged_inputs;
          },
      .launch_pdl = true,
      .configs = {{.num_warps = kernel::gather_threads / 32}},
  });
  const bool is_staged = has_plain_rows && inputs <= kernel::most_staged_inputs;
  return {made, {{{"STAGED", is_staged ? 1 : 0}}, {}}};
}

std::vector<Untuned> untuned_kernels_of(const LinearShape& shape) {
  const PackedFormat& format = shape.format;
  std::vector all = {weight_packer(format.bits), weight_unpacker(format.bits),
                     weight_dequantizer(format.bits, shape.dtype)};
  if (format.reordered != 0) all.push_back(input_gatherer(format.inputs, true));
  if (shape.strided) all.push_back(input_gatherer(format.inputs, false));
  return all;
}

}  // namespace nereid
