// The references of rope, append, and a step's new tokens.
#include <algorithm>
#include <cmath>
#include <complex>
#include <numbers>
#include <numeric>

#include "operations/append/call.hpp"
#include "operations/trials/reference.hpp"
#include "support/parallel.hpp"

namespace nereid {
namespace {

/// A pair is rotated by multiplying it, as a complex number, by one of these.
using Rotation = std::complex<double>;

struct ExactElement {
  double value = 0;
  double limit = 0;  ///< How far a kernel's result may be from it.
};

using ExactHead = std::vector<ExactElement>;

/// An RMS norm, or none if it has no weights.
struct ExactNorm {
  std::vector<double> weights{};
  double eps = 0;
  Dtype dtype{};

  /// Only an element that is near a tie may round either way.
  [[nodiscard]] ExactHead apply(std::span<const double> head) const {
    ExactHead normed(head.size());
    std::ranges::transform(head, normed.begin(), [](double value) { return ExactElement{value}; });
    if (weights.empty()) return normed;
    const double squares = std::inner_product(head.begin(), head.end(), head.begin(), 0.0);
    const double inverse = 1 / std::sqrt(squares / static_cast<double>(head.size()) + eps);
    for (std::size_t i = 0; i < head.size(); ++i) {
      const auto rounded = [&](double error) {
        return round_to(dtype, head[i] * inverse * weights[i] * (1 + error));
      };
      normed[i] = {rounded(0), std::abs(rounded(2e-6) - rounded(-2e-6))};
    }
    return normed;
  }
};

/// The position axis that each pair follows.
std::vector<int> axes_of_pairs(const RopeSections& sections, const RopeShape& shape) {
  std::vector<int> axes(shape.rotary_dim / 2);
  int next = sections.pairs[0];
  for (int axis = 1; axis < shape.position_axes; ++axis) {
    for (int i = 0; i < sections.pairs[axis]; ++i) {
      axes[sections.interleaved ? axis + i * shape.position_axes : next++] = axis;
    }
  }
  return axes;
}

/// The rotations of one token.
struct ExactRotary {
  std::vector<Rotation> of_pair{};
  RopeShape shape{};

  [[nodiscard]] ExactHead apply(ExactHead head) const {
    const bool interleaved = shape.pairing == Pairing::interleaved;
    for (std::size_t pair = 0; pair < of_pair.size(); ++pair) {
      const std::size_t first = interleaved ? 2 * pair : pair;
      const std::size_t second = first + (interleaved ? 1 : of_pair.size());
      const Rotation exact = Rotation(head[first].value, head[second].value) * of_pair[pair];
      const double slack =
          2e-6 * std::sqrt(std::norm(exact)) +
          (head[first].limit + head[second].limit) * std::sqrt(std::norm(of_pair[pair]));
      for (const auto& [at, value] : {std::pair(first, exact.real()), {second, exact.imag()}}) {
        head[at] = {value, unit_in_last_place(shape.dtype, value) / 2 + slack};
      }
    }
    return head;
  }
};

class ExactAngles {
 public:
  ExactAngles(const Workspace& workspace, const RopeArgs& args)
      : workspace_(workspace),
        call_(args),
        axes_(axes_of_pairs(args.sections, call_.shape)),
        inverse_(args.inverse) {
    if (args.frequencies != nullptr) {
      radians_.assign(args.frequencies->radians().begin(), args.frequencies->radians().end());
      magnitude_ = args.frequencies->magnitude();
    }
    const long double base = args.base.value_or(default_rope_base);
    for (std::size_t pair = radians_.size(); pair < axes_.size(); ++pair) {
      radians_.push_back(std::pow(base, -2.0L * pair / call_.shape.rotary_dim));
    }
  }

  [[nodiscard]] ExactRotary of_token(std::int64_t batch, std::int64_t token) const {
    std::vector<Rotation> rotations(axes_.size());
    for (std::int64_t pair = 0; pair < std::ssize(rotations); ++pair) {
      const auto position =
          positions_.view() ? std::llround(positions_.at({axes_[pair], batch, token})) : token;
      const Rotation forward =
          cos_.view() ? looked_up(batch, position, pair) : computed(position, pair);
      rotations[pair] = inverse_ ? std::conj(forward) : forward;
    }
    return {rotations, call_.shape};
  }

 private:
  [[nodiscard]] Rotation computed(std::int64_t position, std::int64_t pair) const {
    const long double angle =
        std::fmod(position * radians_[pair], 2 * std::numbers::pi_v<long double>);
    return std::polar(magnitude_, static_cast<double>(angle));
  }

  [[nodiscard]] Rotation looked_up(std::int64_t batch, std::int64_t row, std::int64_t pair) const {
    if (row < 0 || row >= cos_.size(1)) return {NAN, NAN};
    return {cos_.at({batch, row, pair}), sin_.at({batch, row, pair})};
  }

  const Workspace& workspace_;
  RopeCall call_;
  HostTensor positions_ = workspace_.download(call_.positions);
  HostTensor cos_ = workspace_.download(call_.cos);
  HostTensor sin_ = workspace_.download(call_.sin);
  std::vector<int> axes_;
  std::vector<long double> radians_;
  double magnitude_ = 1;
  bool inverse_;
};

void keep_worse(Accuracy& worst, const Accuracy& other) {
  const std::size_t faults = worst.faults + other.faults;
  if (other.error * worst.limit >= worst.error * other.limit && other.limit > 0) worst = other;
  worst.faults = faults;
}

Accuracy compare_head(std::span<const ExactElement> exact, std::span<const double> got) {
  Accuracy worst;
  for (std::size_t i = 0; i < got.size(); ++i) {
    const auto [wanted, limit] = exact[i];
    if (std::isnan(got[i]) || std::isnan(wanted)) {
      worst.faults += std::isnan(got[i]) == std::isnan(wanted) ? 0 : 1;
    } else if (limit == 0) {
      worst.faults += got[i] == wanted ? 0 : 1;
    } else {
      keep_worse(worst, {std::abs(got[i] - wanted), limit});
    }
  }
  return worst;
}

double quantised(Dtype dtype, double value, double scale) {
  const double quotient = scale == 0 ? 0 * value : static_cast<float>(value / scale);
  if (dtype == Dtype::e4m3) return round_to(dtype, quotient);
  return std::isnan(quotient) ? 0 : std::nearbyint(std::clamp(quotient, -128.0, 127.0));
}

/// The keys or the values of a call to `append`.
struct Appended {
  HostTensor tokens;
  HostTensor pool;
  HostTensor scales;
  ExactNorm norm{};

  [[nodiscard]] std::size_t faults(std::int64_t batch, std::int64_t token, std::int64_t slot,
                                   const ExactRotary& rotary) const {
    const Dtype dtype = pool.view().dtype();
    std::vector<double> given(tokens.size(3));
    std::vector<double> got(given.size());
    std::size_t faults = 0;
    for (std::int64_t head = 0; head < tokens.size(2); ++head) {
      tokens.read_row({batch, token, head}, given);
      pool.read_row({slot / pool.size(2), head, slot % pool.size(2)}, got);
      const ExactHead exact = rotary.apply(norm.apply(given));
      const double scale = scales.view() ? scales.at({batch, head}) : 1;
      const auto stored = [&](double value) {
        return dtype == tokens.view().dtype() ? value : quantised(dtype, value, scale);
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
};

std::optional<ExactAngles> angles_of(const Workspace& workspace, const AppendArgs& args) {
  if (!args.rotary) return {};
  return ExactAngles(workspace, query_rotation(*args.rotary, args.k));
}

ExactNorm norm_of(const Workspace& workspace, const Tensor& weights, const StepArgs& args) {
  return {workspace.download(weights).values(), args.norm_eps, args.attention.q.dtype()};
}

/// Calls `visit(token, head, exact)`, for several tokens at once.
void for_each_query(Workspace& workspace, const StepArgs& args, const auto& visit) {
  const HostTensor q = workspace.download(args.attention.q);
  const ExactNorm norm = norm_of(workspace, args.q_norm, args);
  const std::optional<ExactAngles> angles = angles_of(workspace, append_of(workspace, args));
  parallel_for(q.size(0), [&](std::int64_t token) {
    const ExactRotary rotary = angles ? angles->of_token(token, 0) : ExactRotary{};
    std::vector<double> row(q.size(2));
    for (std::int64_t head = 0; head < q.size(1); ++head) {
      q.read_row({token, head}, row);
      visit(token, head, rotary.apply(norm.apply(row)));
    }
  });
}

Accuracy compare_appended(const Workspace& workspace, const AppendArgs& args,
                          const ExactNorm& k_norm) {
  const HostTensor slots = workspace.download(batched(args.slots, 2));
  const Appended keys{workspace.download(batched(args.k, 4)), workspace.download(args.cache.k),
                      workspace.download(batched(args.scales.k, 2)), k_norm};
  const Appended values{workspace.download(batched(args.v, 4)), workspace.download(args.cache.v),
                        workspace.download(batched(args.scales.v, 2))};
  const std::optional<ExactAngles> angles = angles_of(workspace, args);
  Accuracy accuracy;
  for (std::int64_t batch = 0; batch < slots.size(0); ++batch) {
    for (std::int64_t token = 0; token < slots.size(1); ++token) {
      const auto slot = static_cast<std::int64_t>(slots.at({batch, token}));
      if (slot < 0 || slot >= args.cache.k.size(0) * args.cache.k.size(2)) continue;
      accuracy.faults +=
          keys.faults(batch, token, slot, angles ? angles->of_token(batch, token) : ExactRotary{});
      accuracy.faults += values.faults(batch, token, slot, {});
    }
  }
  return accuracy;
}

}  // namespace

RopeReference::RopeReference(const Workspace& workspace, const RopeArgs& args)
    : q_(workspace.download(batched(args.q, 4))), k_(workspace.download(batched(args.k, 4))) {}

Accuracy RopeReference::compare(const Workspace& workspace, const RopeArgs& args) const {
  const RopeCall call(args);
  const ExactAngles angles(workspace, args);
  const HostTensor q_out = workspace.download(call.q_out);
  const HostTensor k_out = workspace.download(call.k_out);
  std::vector<Accuracy> tokens(call.tokens());
  parallel_for(tokens.size(), [&](std::int64_t flat) {
    const std::int64_t batch = flat / q_.size(1);
    const std::int64_t token = flat % q_.size(1);
    const ExactRotary rotary = angles.of_token(batch, token);
    std::vector<double> in(call.shape.head_dim);
    std::vector<double> out(call.shape.head_dim);
    for (const auto& [before, after] : {std::pair(&q_, &q_out), std::pair(&k_, &k_out)}) {
      for (std::int64_t head = 0; head < before->size(2); ++head) {
        before->read_row({batch, token, head}, in);
        after->read_row({batch, token, head}, out);
        keep_worse(tokens[flat], compare_head(rotary.apply(ExactNorm().apply(in)), out));
      }
    }
  });
  Accuracy worst;
  for (const Accuracy& token : tokens) keep_worse(worst, token);
  return worst;
}

Accuracy compare(const Workspace& workspace, const AppendArgs& args) {
  return compare_appended(workspace, args, {});
}

Accuracy compare_cache(Workspace& workspace, const StepArgs& args) {
  return compare_appended(workspace, append_of(workspace, args),
                          norm_of(workspace, args.k_norm, args));
}

Tensor transformed_queries(Workspace& workspace, const StepArgs& args, const Tensor& by_kernel) {
  const Tensor& q = args.attention.q;
  std::vector<double> values = workspace.download(by_kernel).values();
  for_each_query(workspace, args, [&](std::int64_t token, std::int64_t head, const ExactHead& row) {
    double* got = &values[(token * q.size(1) + head) * q.size(2)];
    std::ranges::transform(
        row, std::span(got, row.size()), got, [](ExactElement exact, double rounded) {
          return std::abs(rounded - exact.value) <= exact.limit ? rounded : exact.value;
        });
  });
  return workspace.filled(q.dtype(), {q.size(0), q.size(1), q.size(2)}, values);
}

Accuracy compare_queries(Workspace& workspace, const StepArgs& args, const Tensor& transformed) {
  const HostTensor got = workspace.download(transformed);
  std::vector<Accuracy> tokens(got.size(1));
  for_each_query(workspace, args, [&](std::int64_t token, std::int64_t head, const ExactHead& row) {
    std::vector<double> values(row.size());
    got.read_row({0, token, head}, values);
    keep_worse(tokens[token], compare_head(row, values));
  });
  Accuracy worst;
  for (const Accuracy& token : tokens) keep_worse(worst, token);
  return worst;
}

}  // namespace nereid
