#include "kernel_templates/rope/reference.hpp"

#include <cmath>
#include <complex>
#include <numbers>

#include "kernel_templates/arguments.hpp"
#include "support/parallel.hpp"

namespace nereid {
namespace {

using autotune::Accuracy;

void keep_worse(Accuracy& worst, const Accuracy& other) {
  const std::size_t faults = worst.faults + other.faults;
  if (other.error * worst.limit >= worst.error * other.limit && other.limit > 0) worst = other;
  worst.faults = faults;
}

Accuracy compare_token(const HostTensor& before, const HostTensor& after, std::int64_t batch,
                       std::int64_t token, std::span<const std::complex<double>> turns) {
  const std::size_t pairs = turns.size();
  std::vector<double> in(2 * pairs);
  std::vector<double> out(2 * pairs);
  Accuracy worst;
  for (std::int64_t head = 0; head < before.size(2); ++head) {
    before.read_row({batch, token, head}, in);
    after.read_row({batch, token, head}, out);
    for (std::size_t pair = 0; pair < pairs; ++pair) {
      const std::complex<double> exact = std::complex(in[pair], in[pair + pairs]) * turns[pair];
      const double slack = 2e-6 * std::sqrt(std::norm(exact));
      for (const auto& [got, wanted] :
           {std::pair(out[pair], exact.real()), std::pair(out[pair + pairs], exact.imag())}) {
        const double rounding = unit_in_last_place(before.view().dtype(), wanted) / 2;
        keep_worse(worst, {std::abs(got - wanted), rounding + slack, std::isnan(got) ? 1U : 0U});
      }
    }
  }
  return worst;
}

}  // namespace

RopeReference::RopeReference(const Workspace& workspace, const RopeArgs& args)
    : q_(workspace.download(batched(args.q, 4))),
      k_(workspace.download(batched(args.k, 4))),
      positions_(workspace.download(batched(args.positions, 2))) {}

Accuracy RopeReference::compare(const Workspace& workspace, const RopeArgs& args) const {
  const RopeReference after(workspace, args);
  std::vector<long double> frequencies(q_.size(3) / 2);
  for (std::size_t pair = 0; pair < frequencies.size(); ++pair) {
    frequencies[pair] = std::pow(static_cast<long double>(args.base), -2.0L * pair / q_.size(3));
  }
  std::vector<Accuracy> tokens(q_.size(0) * q_.size(1));
  parallel_for(tokens.size(), [&](std::int64_t flat) {
    const std::int64_t batch = flat / q_.size(1);
    const std::int64_t token = flat % q_.size(1);
    std::vector<std::complex<double>> turns;
    turns.reserve(frequencies.size());
    for (const long double frequency : frequencies) {
      const long double radians =
          std::fmod(positions_.at({batch, token}) * frequency, 2 * std::numbers::pi_v<long double>);
      turns.push_back(std::polar(1.0, static_cast<double>(radians)));
    }
    keep_worse(tokens[flat], compare_token(q_, after.q_, batch, token, turns));
    keep_worse(tokens[flat], compare_token(k_, after.k_, batch, token, turns));
  });
  Accuracy worst;
  for (const Accuracy& token : tokens) keep_worse(worst, token);
  return worst;
}

}  // namespace nereid
