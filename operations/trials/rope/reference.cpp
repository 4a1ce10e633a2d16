#include "operations/trials/rope/reference.hpp"

#include <cmath>
#include <complex>
#include <numbers>

#include "operations/arguments.hpp"
#include "support/parallel.hpp"

namespace nereid {
namespace {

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

}  // namespace

void ExactTurns::apply(std::span<const double> head, std::span<ExactElement> turned) const {
  const bool interleaved = shape.pairing == Pairing::interleaved;
  for (std::size_t pair = 0; pair < of_pair.size(); ++pair) {
    const std::size_t first = interleaved ? 2 * pair : pair;
    const std::size_t second = first + (interleaved ? 1 : of_pair.size());
    const Turn exact = Turn(head[first], head[second]) * of_pair[pair];
    const double slack = 2e-6 * std::sqrt(std::norm(exact));
    for (const auto& [at, value] : {std::pair(first, exact.real()), {second, exact.imag()}}) {
      turned[at] = {value, unit_in_last_place(shape.dtype, value) / 2 + slack};
    }
  }
  for (std::size_t i = 2 * of_pair.size(); i < head.size(); ++i) turned[i] = {head[i], 0};
}

ExactAngles::ExactAngles(const Workspace& workspace, const RopeArgs& args)
    : ExactAngles(workspace, args, RopeCall(args)) {}

ExactAngles::ExactAngles(const Workspace& workspace, const RopeArgs& args, const RopeCall& call)
    : shape_(call.shape),
      positions_(workspace.download(call.positions)),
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

ExactTurns ExactAngles::of_token(std::int64_t batch, std::int64_t token) const {
  std::vector<Turn> turns(axes_.size());
  for (std::int64_t pair = 0; pair < std::ssize(turns); ++pair) {
    const auto position =
        positions_.view() ? std::llround(positions_.at({axes_[pair], batch, token})) : token;
    const Turn turn = cos_.view() ? looked_up(batch, position, pair) : computed(position, pair);
    turns[pair] = inverse_ ? std::conj(turn) : turn;
  }
  return {turns, shape_};
}

Turn ExactAngles::computed(std::int64_t position, std::int64_t pair) const {
  const long double angle =
      std::fmod(position * radians_[pair], 2 * std::numbers::pi_v<long double>);
  return std::polar(magnitude_, static_cast<double>(angle));
}

Turn ExactAngles::looked_up(std::int64_t batch, std::int64_t row, std::int64_t pair) const {
  if (row < 0 || row >= cos_.size(1)) return {NAN, NAN};
  return {cos_.at({batch, row, pair}), sin_.at({batch, row, pair})};
}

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
    const ExactTurns turns = angles.of_token(batch, token);
    std::vector<double> in(call.shape.head_dim);
    std::vector<double> out(call.shape.head_dim);
    std::vector<ExactElement> exact(call.shape.head_dim);
    for (const auto& [before, after] : {std::pair(&q_, &q_out), std::pair(&k_, &k_out)}) {
      for (std::int64_t head = 0; head < before->size(2); ++head) {
        before->read_row({batch, token, head}, in);
        after->read_row({batch, token, head}, out);
        turns.apply(in, exact);
        keep_worse(tokens[flat], compare_head(exact, out));
      }
    }
  });
  Accuracy worst;
  for (const Accuracy& token : tokens) keep_worse(worst, token);
  return worst;
}

}  // namespace nereid
