// Position 2^31 needs a frequency to more bits than a double has, hence the long doubles.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <string_view>

#include "nereid/rope_frequencies.hpp"
#include "support/fail.hpp"

namespace nereid {
namespace {

constexpr long double full_turn = 2 * std::numbers::pi_v<long double>;

void require_positive(std::string_view name, double value) {
  require(value > 0 && std::isfinite(value), "{} must be finite and above 0, but is {}", name,
          value);
}

void require_length(std::string_view name, std::int64_t length, int least) {
  require(length >= least, "{} must be at least {}, but is {}", name, least, length);
}

void check_stretch(double factor, std::int64_t original_length) {
  require(factor >= 1 && std::isfinite(factor), "factor must be finite and at least 1, but is {}",
          factor);
  require_length("original_length", original_length, 2);
}

/// Each overload scales the plain frequencies, and gives the magnitude.
struct Scale {
  std::span<long double> radians;
  double base;

  [[nodiscard]] int pairs() const { return static_cast<int>(radians.size()); }

  /// A share of 0 keeps the frequency, and one of 1 divides it by `factor`.
  void interpolate(int pair, double factor, long double share) const {
    share = std::clamp(share, 0.0L, 1.0L);
    radians[pair] *= 1 - share + share / factor;
  }

  double operator()(std::monostate /*none*/) const { return 1; }

  double operator()(const LinearScaling& linear) const {
    require_positive("factor", linear.factor);
    for (long double& frequency : radians) frequency /= linear.factor;
    return 1;
  }

  double operator()(const DynamicNtkScaling& ntk) const {
    check_stretch(ntk.factor, ntk.original_length);
    require_length("length", ntk.length, 1);
    const long double excess = std::max<std::int64_t>(ntk.length - ntk.original_length, 0);
    // The base grows by as much as slows the last pair by this.
    const long double slowdown = 1 + ntk.factor * excess / ntk.original_length;
    for (int pair = 1; pair < pairs(); ++pair) {
      radians[pair] /= std::pow(slowdown, static_cast<long double>(pair) / (pairs() - 1));
    }
    return 1;
  }

  double operator()(const YarnScaling& yarn) const {
    check_stretch(yarn.factor, yarn.original_length);
    require_positive("beta_slow", yarn.beta_slow);
    require_positive("beta_fast - beta_slow", yarn.beta_fast - yarn.beta_slow);
    require(base > 1, "YaRN needs a base above 1");
    require(!yarn.magnitude || (yarn.mscale == 1 && yarn.mscale_all_dim == 0),
            "give either magnitude, or mscale and mscale_all_dim");
    const auto pair_that_turns = [&](double times) {
      return pairs() * std::log(yarn.original_length / (times * full_turn)) / std::log(base);
    };
    const long double fast = pair_that_turns(yarn.beta_fast);
    const long double slow = pair_that_turns(yarn.beta_slow);
    // Models were trained with the blend's end held to rotary_dim - 1, not to the last pair.
    const long double first = std::max(yarn.truncate ? std::floor(fast) : fast, 0.0L);
    const long double last = std::min(yarn.truncate ? std::ceil(slow) : slow, 2.0L * pairs() - 1);
    for (int pair = 0; pair < pairs(); ++pair) {
      interpolate(pair, yarn.factor, (pair - first) / (last == first ? 1e-3L : last - first));
    }
    const auto growth = [&](double weight) { return 1 + weight * std::log(yarn.factor) / 10; };
    return yarn.magnitude.value_or(growth(yarn.mscale) / growth(yarn.mscale_all_dim));
  }

  double operator()(const LongRopeScaling& rope) const {
    check_stretch(rope.factor, rope.original_length);
    require_length("length", rope.length, 1);
    for (const auto& [name, factors] : {std::pair("short_factors", rope.short_factors),
                                        std::pair("long_factors", rope.long_factors)}) {
      require(factors.size() == radians.size(),
              "{} must have one value for each of {} pairs, not {}", name, pairs(), factors.size());
      for (const double factor : factors) require_positive(name, factor);
    }
    const auto factors =
        rope.length > rope.original_length ? rope.long_factors : rope.short_factors;
    for (int pair = 0; pair < pairs(); ++pair) radians[pair] /= factors[pair];
    return rope.magnitude.value_or(
        std::sqrt(1 + std::log(rope.factor) / std::log(rope.original_length)));
  }

  double operator()(const Llama3Scaling& llama) const {
    check_stretch(llama.factor, llama.original_length);
    const double band = llama.high_freq_factor - llama.low_freq_factor;
    require_positive("low_freq_factor", llama.low_freq_factor);
    require_positive("high_freq_factor - low_freq_factor", band);
    for (int pair = 0; pair < pairs(); ++pair) {
      const long double times = radians[pair] * llama.original_length / full_turn;
      interpolate(pair, llama.factor, (llama.high_freq_factor - times) / band);
    }
    return 1;
  }
};

int pairs_in(std::int64_t rotary_dim) {
  require(rotary_dim > 0 && rotary_dim % 2 == 0 && rotary_dim <= 2 * RopeFrequencies::max_pairs,
          "rotary_dim must be even, from 2 to {}, but is {}", 2 * RopeFrequencies::max_pairs,
          rotary_dim);
  return static_cast<int>(rotary_dim / 2);
}

}  // namespace

RopeFrequencies::RopeFrequencies(int rotary_dim, double base, const RopeScaling& scaling)
    : pairs_(pairs_in(rotary_dim)) {
  require(base >= 1 && std::isfinite(base), "base must be finite and at least 1, but is {}", base);
  for (int pair = 0; pair < pairs_; ++pair) {
    radians_[pair] = std::pow(base, -static_cast<long double>(pair) / pairs_);
  }
  magnitude_ = std::visit(Scale{std::span(radians_).first(pairs_), base}, scaling);
  convert_to_turns();
}

RopeFrequencies::RopeFrequencies(std::span<const double> radians, double magnitude)
    : pairs_(pairs_in(2 * std::ssize(radians))), magnitude_(magnitude) {
  std::ranges::copy(radians, radians_.begin());
  convert_to_turns();
}

void RopeFrequencies::convert_to_turns() {
  require_positive("magnitude", magnitude_);
  for (int pair = 0; pair < pairs_; ++pair) {
    const long double radians = radians_[pair];
    require(std::isfinite(radians), "the frequency of pair {} is {}", pair, radians);
    // Positions are whole numbers, so whole turns do not matter.
    const auto units =
        static_cast<std::uint64_t>(std::fmod(std::abs(radians) / full_turn, 1.0L) * 0x1p64L);
    turns_[pair] = radians < 0 ? -units : units;
  }
}

}  // namespace nereid
