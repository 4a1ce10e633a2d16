// The host side of what flash and paged attention share.
#pragma once

#include <bit>
#include <optional>

#include "kernel_templates/arguments.hpp"
#include "kernel_templates/attention/params.h"
#include "nereid/jit_kernel.hpp"
#include "nereid/scoring.hpp"

namespace nereid {

/// Far enough below 2^31 that a tile's rows can be added to it.
constexpr int max_heads = 1 << 20;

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

  void check() const;
  /// `own` are the operation's own constants.
  [[nodiscard]] Key key(Key::List own, Key::List sizes) const;
  /// Itself, and the classes that differ only in what a shape for `prepare` leaves open.
  [[nodiscard]] std::vector<AttentionClass> variants() const;

  /// Checks the tensors of the scoring and the scales. A length is `any_size` if it is on the
  /// device.
  [[nodiscard]] kernel::ScoreParams score_params(const Scales& scales, std::int64_t batch,
                                                 std::int64_t queries, std::int64_t keys) const;
};

[[nodiscard]] inline int flag(bool on) { return on ? 1 : 0; }

[[nodiscard]] double scale_or_default(std::optional<double> scale, std::int64_t head_dim);

[[nodiscard]] inline Dtype usual_out_dtype(Dtype dtype) {
  return dtype == Dtype::e4m3 ? Dtype::bf16 : dtype;
}

/// Whether TMA and 16-byte copies can take the tensor's rows.
[[nodiscard]] bool has_plain_rows(const Tensor& tensor);

[[nodiscard]] inline hw::TensorMap tensor_map(const Selection& selection, const Tensor& tensor,
                                              const Box& box) {
  return std::bit_cast<hw::TensorMap>(selection.describe(tensor, box));
}

/// Turns the fields of an attention key into the constants that the templates expect.
void specialise_attention(Specialisation& spec, const Key& key);

[[nodiscard]] kernel::TileShape tile_shape_of(const Key& key);

}  // namespace nereid
