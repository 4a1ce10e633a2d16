#include "operations/trials/append/reference.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include "operations/append/call.hpp"
#include "operations/arguments.hpp"
#include "operations/trials/rope/reference.hpp"

namespace nereid {
namespace {

double quantised(Dtype dtype, double value, double scale) {
  const double quotient = scale == 0 ? 0 * value : static_cast<float>(value / scale);
  if (dtype == Dtype::e4m3) return round_to(dtype, quotient);
  return std::isnan(quotient) ? 0 : std::nearbyint(std::clamp(quotient, -128.0, 127.0));
}

/// The keys or the values of a call.
class Half {
 public:
  Half(const Workspace& workspace, const Tensor& tokens, const Tensor& pool, const Tensor& scales)
      : tokens_(workspace.download(batched(tokens, 4))),
        pool_(workspace.download(pool)),
        scales_(workspace.download(batched(scales, 2))) {}

  [[nodiscard]] std::size_t faults(std::int64_t batch, std::int64_t token, std::int64_t slot,
                                   const ExactTurns& turns) const {
    const Dtype dtype = pool_.view().dtype();
    std::vector<double> given(tokens_.size(3));
    std::vector<double> got(given.size());
    std::vector<ExactElement> exact(given.size());
    std::size_t faults = 0;
    for (std::int64_t head = 0; head < tokens_.size(2); ++head) {
      tokens_.read_row({batch, token, head}, given);
      pool_.read_row({slot / pool_.size(2), head, slot % pool_.size(2)}, got);
      turns.apply(given, exact);
      const double scale = scales_.view() ? scales_.at({batch, head}) : 1;
      const auto stored = [&](double value) {
        return dtype == tokens_.view().dtype() ? value : quantised(dtype, value, scale);
      };
      for (std::size_t i = 0; i < got.size(); ++i) {
        const double least = stored(exact[i].value - exact[i].limit);
        const double most = stored(exact[i].value + exact[i].limit);
        const bool right =
            std::isnan(least) ? std::isnan(got[i]) : got[i] >= least && got[i] <= most;
        faults += right ? 0 : 1;
      }
    }
    return faults;
  }

 private:
  HostTensor tokens_;
  HostTensor pool_;
  HostTensor scales_;
};

}  // namespace

Accuracy compare(const Workspace& workspace, const AppendArgs& args) {
  const HostTensor slots = workspace.download(batched(args.slots, 2));
  const Half keys(workspace, args.k, args.cache.k, args.scales.k);
  const Half values(workspace, args.v, args.cache.v, args.scales.v);
  std::optional<ExactAngles> angles;
  if (args.rotary) angles.emplace(workspace, query_rotation(*args.rotary, args.k));
  Accuracy accuracy;
  for (std::int64_t batch = 0; batch < slots.size(0); ++batch) {
    for (std::int64_t token = 0; token < slots.size(1); ++token) {
      const auto slot = static_cast<std::int64_t>(slots.at({batch, token}));
      if (slot < 0 || slot >= args.cache.k.size(0) * args.cache.k.size(2)) continue;
      accuracy.faults +=
          keys.faults(batch, token, slot, angles ? angles->of_token(batch, token) : ExactTurns{});
      accuracy.faults += values.faults(batch, token, slot, {});
    }
  }
  return accuracy;
}

}  // namespace nereid
