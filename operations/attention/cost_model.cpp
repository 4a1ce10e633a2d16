#include "operations/attention/cost_model.hpp"

#include "kernel_templates/attention/mainloop_sizes.h"

namespace nereid {

float prefill_step(const Key& key, const Config& config, int height, int width) {
  const Dtype dtype = key.dtype("DTYPE");
  auto elements =
      static_cast<float>(width * (key.constant("HEAD_DIM") + key.constant("VALUE_DIM")));
  if (dtype == Dtype::f32) elements *= costs.f32_products;
  if (dtype == Dtype::e4m3) elements *= costs.e4m3_products;
  const bool is_masked = key.number("MASK") != 0 || key.at("BIAS") != Constant{0};
  const float keys = static_cast<float>(width) * (is_masked ? costs.masked_softmax : 1);
  const auto time = [&](const ChipCosts::Step& step) {
    return step.fixed * (dtype == Dtype::f32 ? costs.f32_latency : 1) +
           elements * step.per_element + keys * step.per_key;
  };
  return (time(costs.latency) + static_cast<float>(height) / 64 * time(costs.throughput)) *
         (config["USE_WGMMA"] != 0 ? 1 : costs.mma_sync);
}

PrefillTiles::PrefillTiles(const Key& key, const Config& config, int height, int width)
    : heads_(kernel::gqa_packing(key.constant("GROUP"))),
      tokens_(height / heads_),
      columns_(kernel::slice_columns(key.constant("VALUE_DIM"))),
      slices_(hw::ceil_div(key.constant("VALUE_DIM"), columns_)),
      width_(width),
      is_causal_(key.number("CAUSAL") != 0),
      step_(prefill_step(key, config, height, width)),
      overhead_((costs.query_tile + costs.per_output * static_cast<float>(height * columns_)) *
                (key.dtype("DTYPE") == Dtype::f32 ? costs.f32_latency : 1)) {}

Waves PrefillTiles::waves(std::int64_t rows, std::int64_t queries, std::int64_t keys, bool packed,
                          int slots) const {
  const auto count = [](std::int64_t size, int each) {
    return std::ceil(static_cast<float>(size) / static_cast<float>(each));
  };
  // On average the last tile of a packed sequence is half empty.
  const float per_head =
      packed ? std::max(static_cast<float>(queries) / static_cast<float>(tokens_) + 0.5F, 1.0F)
             : count(queries, tokens_);
  const std::int64_t first_tile = std::min<std::int64_t>(tokens_, queries);
  const float sequence_heads = static_cast<float>(rows) / static_cast<float>(queries * heads_);
  const float tiles = std::ceil(sequence_heads * per_head * static_cast<float>(slices_) - 0.01F);
  const std::int64_t fewest = is_causal_ ? std::max(keys - queries + first_tile, first_tile) : keys;
  return {.tiles = std::clamp(tiles, 1.0F, 1e15F),
          .slots = static_cast<float>(slots),
          .overhead = overhead_,
          .longest = step_ * count(keys, width_),
          .shortest = step_ * count(std::min(fewest, keys), width_),
          .merge = costs.cluster_merge +
                   costs.per_merged_output * static_cast<float>(first_tile * heads_ * columns_)};
}

int cluster_blocks(std::int64_t clusters, std::int64_t wanted, int multiprocessors) {
  if (2 * clusters > multiprocessors || clusters < 1) return 1;
  const int gpcs = std::max(multiprocessors / costs.gpc_multiprocessors, 1);
  const int room = std::min(multiprocessors, costs.gpc_cluster_room) /
                   hw::ceil_div(static_cast<int>(clusters), gpcs);
  return static_cast<int>(std::clamp<std::int64_t>(
      std::min<std::int64_t>(std::max(room, 2), wanted), 1, kernel::most_cluster_blocks));
}

}  // namespace nereid
