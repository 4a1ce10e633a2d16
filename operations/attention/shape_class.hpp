// The host side of what flash and paged attention share.
#pragma once

#include <optional>

#include "kernel_templates/attention/core/params.h"
#include "nereid/jit_kernel.hpp"
#include "nereid/scoring.hpp"
#include "operations/arguments.hpp"

namespace nereid {

/// Far enough below 2^31 that a tile's rows can be added to it.
constexpr int max_heads = 1 << 20;

struct ScoreFunction::State {
  std::vector<Parameter> parameters;
  bool has_range;
  Headers headers;           ///< Its text, which is compiled before the kernel.
  std::int64_t fingerprint;  ///< Of the text. It is never 0.
};

/// All of an attention call that its kernel is specialised on.
struct AttentionClass {
  Dtype dtype;
  Dtype kv_dtype;
  Dtype out_dtype;
  std::int64_t q_heads;
  std::int64_t kv_heads;
  std::int64_t head_dim;
  std::int64_t value_dim;
  bool causal;
  bool strided;
  std::optional<double> scale;
  const Scoring& scoring;

  /// Any bound on the right is the causal one, moved.
  [[nodiscard]] bool has_right_bound() const { return causal || scoring.window.right >= 0; }

  void check() const;
  /// `own` are the operation's own constants.
  [[nodiscard]] Key key(Key::List own, Key::List sizes) const;
  /// Itself, and the classes that differ only in what a shape for `prepare` leaves open.
  [[nodiscard]] std::vector<AttentionClass> variants() const;

  /// Checks the tensors of the scoring and the scales. A length is `any_size` if it is on the
  /// device.
  void write_params(kernel::ScoreParams& params, const Scales& scales, std::int64_t batch,
                    std::int64_t queries, std::int64_t keys) const;
};

[[nodiscard]] inline int flag(bool on) { return on ? 1 : 0; }

[[gnu::always_inline]] inline Key AttentionClass::key(Key::List own, Key::List sizes) const {
  const ScoreFunction::State* function =
      scoring.function != nullptr ? &scoring.function->state() : nullptr;
  // The softmax can apply a scale for free only if that keeps the order of the scores.
  const bool scales_first = scale && *scale < 1e-30;
  Key key({{"DTYPE", dtype},
           {"KV_DTYPE", kv_dtype},
           {"OUT_DTYPE", out_dtype},
           {"HEAD_DIM", head_dim},
           {"VALUE_DIM", value_dim},
           {"GROUP", q_heads / kv_heads},
           {"STRIDED", flag(strided)},
           {"CAUSAL", flag(has_right_bound())},
           {"WINDOW", flag(scoring.window.left >= 0)},
           {"SCALE_FIRST", flag(scales_first)},
           {"SOFT_CAP", flag(scoring.soft_cap != 0)},
           {"ALIBI", flag(static_cast<bool>(scoring.alibi_slopes))},
           {"BIAS", scoring.bias ? Constant(scoring.bias.dtype()) : 0},
           {"MASK", flag(static_cast<bool>(scoring.mask))},
           {"SINKS", flag(static_cast<bool>(scoring.sinks))},
           {"FUNCTION", function != nullptr ? function->fingerprint : 0}},
          sizes);
  key.add_constants(own);
  key.headers = function != nullptr ? &function->headers : nullptr;
  return key;
}

[[nodiscard]] double scale_or_default(std::optional<double> scale, std::int64_t head_dim);

[[nodiscard]] inline Dtype usual_out_dtype(Dtype dtype) {
  return dtype == Dtype::e4m3 ? Dtype::bf16 : dtype;
}

/// Rows of any other width always take a STRIDED kernel.
[[nodiscard]] inline bool is_plain_width(std::int64_t columns, Dtype dtype) {
  return columns % kernel::plain_columns == 0 && columns * size_of(dtype) % 16 == 0;
}

/// Whether TMA and 16-byte copies can take the tensor's rows.
template <int Rank>
[[nodiscard, gnu::noinline]] bool has_plain_rows(const Tensor& tensor) {
  constexpr std::uint64_t tma_stride_limit = std::uint64_t{1} << 38;
  std::uint64_t bits = 0;  // A negative stride sets the highest.
  for (int axis = 0; axis < Rank - 1; ++axis) bits |= tensor.stride(axis);
  return (tensor.stride(Rank - 1) == 1 && row_alignment(tensor, Rank) == 16 &&
          bits < tma_stride_limit && is_plain_width(tensor.size(Rank - 1), tensor.dtype())) ||
         tensor.elements() == 0;
}

/// For tensors that have passed their other checks.
void check_outputs(const Tensor& out, const Tensor& lse, const Tensor& q, const Tensor& k,
                   const Tensor& v);

/// Turns the fields of an attention key into the constants that the templates expect.
void specialise_attention(Specialisation& spec, const Key& key);

[[nodiscard]] kernel::TileShape tile_shape_of(const Key& key);

}  // namespace nereid
