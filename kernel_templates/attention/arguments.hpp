// The checks that flash and paged attention share.
#pragma once

#include <cmath>
#include <numbers>
#include <optional>

#include "kernel_templates/arguments.hpp"

namespace nereid {

inline void check_attention_shape(Dtype dtype, std::int64_t q_heads, std::int64_t kv_heads,
                                  std::int64_t head_dim) {
  require_supported(dtype == Dtype::f16 || dtype == Dtype::bf16,
                    "attention takes f16 or bf16, not {}", dtype);
  require_supported(head_dim == 64 || head_dim == 128,
                    "attention takes head dims 64 and 128, not {}", head_dim);
  require(q_heads > 0 && kv_heads > 0 && q_heads % kv_heads == 0,
          "the {} query heads must be a positive multiple of the {} KV heads", q_heads, kv_heads);
}

[[nodiscard]] inline double scale_or_default(std::optional<double> scale, std::int64_t head_dim) {
  return scale ? *scale : 1 / std::sqrt(static_cast<double>(head_dim));
}

/// The scale as kernels take it, for powers of two.
[[nodiscard]] inline float base_two_scale(std::optional<double> scale, std::int64_t head_dim) {
  const double natural = scale_or_default(scale, head_dim);
  require(natural >= 1e-30 && natural <= 1e30, "scale must be from 1e-30 to 1e30, but is {}",
          natural);
  return static_cast<float>(natural * std::numbers::log2e);
}

}  // namespace nereid
