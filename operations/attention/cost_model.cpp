#include "operations/attention/cost_model.hpp"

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

int cluster_blocks(std::int64_t clusters, std::int64_t wanted, int multiprocessors) {
  if (2 * clusters > multiprocessors || clusters < 1) return 1;
  const int gpcs = std::max(multiprocessors / costs.gpc_multiprocessors, 1);
  const int room = std::min(multiprocessors, costs.gpc_cluster_room) /
                   hw::ceil_div(static_cast<int>(clusters), gpcs);
  return static_cast<int>(std::clamp<std::int64_t>(
      std::min<std::int64_t>(std::max(room, 2), wanted), 1, kernel::most_cluster_blocks));
}

}  // namespace nereid
