#include "kernel_templates/rope/reference.hpp"

#include <cmath>
#include <complex>
#include <numbers>

#include "kernel_templates/arguments.hpp"
#include "kernel_templates/rope/call.hpp"
#include "support/parallel.hpp"

namespace nereid {
namespace {

using autotune::Accuracy;
using Turn = std::complex<double>;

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

/// What each pair is multiplied by, as a complex number.
class Angles {
 public:
  Angles(const Workspace& workspace, const RopeArgs& args, const RopeCall& call)
      : positions_(workspace.download(call.positions)),
        cos_(workspace.download(call.cos)),
        sin_(workspace.download(call.sin)),
        axes_(axes_of_pairs(args.sections, call.shape)),
        inverse_(args.inverse) {
    if (args.frequencies != nullptr) {
      radians_.assign(args.frequencies->radians().begin(), args.frequencies->radians().end());
      magnitude_ = args.frequencies->magnitude();
    }
    const long double base = args.base.value_or(default_rope_base);
    for (std::size_t pair = radians_.size(); pair < axes_.size(); ++pair) {
      radians_.push_back(std::pow(base, -2.0L * pair / call.shape.rotary_dim));
    }
  }

  [[nodiscard]] std::vector<Turn> of_token(std::int64_t batch, std::int64_t token) const {
    std::vector<Turn> turns(axes_.size());
    for (std::int64_t pair = 0; pair < std::ssize(turns); ++pair) {
      const auto position =
          positions_.view() ? std::llround(positions_.at({axes_[pair], batch, token})) : token;
      const Turn turn = cos_.view() ? looked_up(batch, position, pair) : computed(position, pair);
      turns[pair] = inverse_ ? std::conj(turn) : turn;
    }
    return turns;
  }

 private:
  [[nodiscard]] Turn computed(std::int64_t position, std::int64_t pair) const {
    const long double angle =
        std::fmod(position * radians_[pair], 2 * std::numbers::pi_v<long double>);
    return std::polar(magnitude_, static_cast<double>(angle));
  }

  [[nodiscard]] Turn looked_up(std::int64_t batch, std::int64_t row, std::int64_t pair) const {
    if (row < 0 || row >= cos_.size(1)) return {NAN, NAN};
    return {cos_.at({batch, row, pair}), sin_.at({batch, row, pair})};
  }

  HostTensor positions_;
  HostTensor cos_;
  HostTensor sin_;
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

Accuracy compare_head(std::span<const double> in, std::span<const double> out,
                      std::span<const Turn> turns, const RopeShape& shape) {
  const bool interleaved = shape.pairing == Pairing::interleaved;
  Accuracy worst;
  for (std::size_t pair = 0; pair < turns.size(); ++pair) {
    const std::size_t first = interleaved ? 2 * pair : pair;
    const std::size_t second = first + (interleaved ? 1 : turns.size());
    const Turn exact = Turn(in[first], in[second]) * turns[pair];
    const double slack = 2e-6 * std::sqrt(std::norm(exact));
    for (const auto& [got, wanted] :
         {std::pair(out[first], exact.real()), std::pair(out[second], exact.imag())}) {
      if (std::isnan(got) || std::isnan(wanted)) {
        worst.faults += std::isnan(got) == std::isnan(wanted) ? 0 : 1;
      } else {
        const double rounding = unit_in_last_place(shape.dtype, wanted) / 2;
        keep_worse(worst, {std::abs(got - wanted), rounding + slack});
      }
    }
  }
  for (std::size_t i = 2 * turns.size(); i < in.size(); ++i)
    worst.faults += in[i] == out[i] ? 0 : 1;
  return worst;
}

}  // namespace

RopeReference::RopeReference(const Workspace& workspace, const RopeArgs& args)
    : q_(workspace.download(batched(args.q, 4))), k_(workspace.download(batched(args.k, 4))) {}

Accuracy RopeReference::compare(const Workspace& workspace, const RopeArgs& args) const {
  const RopeCall call(args);
  const Angles angles(workspace, args, call);
  const HostTensor q_out = workspace.download(call.q_out);
  const HostTensor k_out = workspace.download(call.k_out);
  std::vector<Accuracy> tokens(call.tokens());
  parallel_for(tokens.size(), [&](std::int64_t flat) {
    const std::int64_t batch = flat / q_.size(1);
    const std::int64_t token = flat % q_.size(1);
    const std::vector<Turn> turns = angles.of_token(batch, token);
    std::vector<double> in(call.shape.head_dim);
    std::vector<double> out(call.shape.head_dim);
    for (const auto& [before, after] : {std::pair(&q_, &q_out), std::pair(&k_, &k_out)}) {
      for (std::int64_t head = 0; head < before->size(2); ++head) {
        before->read_row({batch, token, head}, in);
        after->read_row({batch, token, head}, out);
        keep_worse(tokens[flat], compare_head(in, out, turns, call.shape));
      }
    }
  });
  Accuracy worst;
  for (const Accuracy& token : tokens) keep_worse(worst, token);
  return worst;
}

}  // namespace nereid
