#include "autotune/perf_model.hpp"

#include <cmath>

namespace nereid::autotune {

Shortlist::Shortlist(const std::vector<Estimate>& all, const Key& key) {
  Shortlist timed;
  for (const Estimate& estimate : all) {
    if (estimate.time) timed.estimates.push_back(&estimate);
  }
  // Each size takes four values, up to the power of two that it rounds to.
  Key::ExactSizes sizes{};
  const std::size_t axes = std::min(key.sizes().size(), sizes.size());
  for (int sample = 0; sample < 1 << 2 * axes && !timed.estimates.empty(); ++sample) {
    for (std::size_t axis = 0; axis < axes; ++axis) {
      const auto top = std::get<std::int64_t>(key.sizes()[axis].value());
      sizes[axis] = top - top / 7 * (sample >> 2 * axis & 3);
    }
    const Estimate* best = timed.estimates[timed.quickest(sizes)];
    if (std::ranges::count(estimates, best) == 0) estimates.push_back(best);
  }
}

std::size_t Shortlist::quickest(const Key::ExactSizes& sizes) const {
  std::pair<float, std::size_t> best = {INFINITY, 0};
  for (std::size_t index = 0; index < estimates.size() && estimates.size() > 1; ++index)
    best = std::min(best, {estimates[index]->time(sizes), index});
  return best.second;
}

const std::vector<Estimate>& Estimates::of(const Key& key, const Chip& chip,
                                           const std::function<std::vector<Estimate>()>& make) {
  const Key constants(key.constants(), {});
  const std::scoped_lock lock(mutex_);
  for (const auto& [known, known_chip, estimates] : known_) {
    if (known == constants && known_chip == chip) return estimates;
  }
  return std::get<2>(known_.emplace_back(constants, chip, make()));
}

}  // namespace nereid::autotune
