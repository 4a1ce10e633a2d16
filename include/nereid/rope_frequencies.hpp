// How fast each pair of a rotary embedding rotates. The scalings follow transformers' `rope_type`s,
// in which `original_length` is `original_max_position_embeddings`.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <variant>

#include "nereid/export.h"

namespace nereid {

/// Divides every frequency by `factor`.
struct LinearScaling {
  double factor = 1;
};

/// Raises the base once the sequence is longer than `original_length`.
struct DynamicNtkScaling {
  double factor = 1;
  std::int64_t original_length = 0;  ///< Here it is `max_position_embeddings`.
  std::int64_t length = 0;           ///< The largest position of the call, plus 1.
};

/// Keeps the pairs that rotate more than `beta_fast` times in `original_length`, divides those that
/// rotate less than `beta_slow` times by `factor`, and blends by the pair's index in between.
struct YarnScaling {
  double factor = 1;
  std::int64_t original_length = 0;
  double beta_fast = 32;
  double beta_slow = 1;
  bool truncate = true;  ///< Extends the blend to whole pairs.
  /// With m(x) = 1 + x ln(factor) / 10, the magnitude is m(mscale) / m(mscale_all_dim).
  double mscale = 1;
  double mscale_all_dim = 0;
  std::optional<double> magnitude{};  ///< `attention_factor`, instead of the two above.
};

/// Divides each frequency by a factor of its own: the long one past `original_length`.
struct LongRopeScaling {
  std::span<const double> short_factors{};
  std::span<const double> long_factors{};
  double factor = 1;  ///< The model's longest length over `original_length`.
  std::int64_t original_length = 0;
  std::int64_t length = 0;  ///< The largest position of the call, plus 1.
  /// `attention_factor`. Unless given, it is sqrt(1 + ln(factor) / ln(original_length)).
  std::optional<double> magnitude{};
};

/// Keeps the pairs that rotate more than `high_freq_factor` times in `original_length`, divides
/// those that rotate less than `low_freq_factor` times by `factor`, and blends in between.
struct Llama3Scaling {
  double factor = 8;
  std::int64_t original_length = 8192;
  double low_freq_factor = 1;
  double high_freq_factor = 4;
};

using RopeScaling = std::variant<std::monostate, LinearScaling, DynamicNtkScaling, YarnScaling,
                                 LongRopeScaling, Llama3Scaling>;

/// A plain value on the host. A call copies it into its launch, so it need not outlive the call.
class NEREID_API RopeFrequencies {
 public:
  static constexpr int max_pairs = 256;

  /// `base^(-2n / rotary_dim)` for pair n, then scaled.
  RopeFrequencies(int rotary_dim, double base, const RopeScaling& scaling = {});
  /// The caller's own, in radians per position.
  explicit RopeFrequencies(std::span<const double> radians, double magnitude = 1);

  [[nodiscard]] int rotary_dim() const { return 2 * pairs_; }
  /// Radians per position, for each pair.
  [[nodiscard]] std::span<const long double> radians() const {
    return std::span(radians_).first(pairs_);
  }
  /// The same in units of 2^-64 turns, as kernels take them.
  [[nodiscard]] std::span<const std::uint64_t> turns() const {
    return std::span(turns_).first(pairs_);
  }
  /// What the rotated elements are multiplied by.
  [[nodiscard]] double magnitude() const { return magnitude_; }

 private:
  void convert_to_turns();

  int pairs_;
  double magnitude_ = 1;
  std::array<long double, max_pairs> radians_{};
  std::array<std::uint64_t, max_pairs> turns_{};
};

}  // namespace nereid
