#pragma once

#include "kernel_templates/rope/params.h"
#include "nereid/rope.hpp"

namespace nereid {

constexpr double default_rope_base = 10000;

/// Fills in `rotary_dim`. Throws if no kernel can have this shape.
[[nodiscard]] RopeShape checked(RopeShape shape);

/// The elements per access, for rows that allow 16 bytes.
[[nodiscard]] int widest_vector(const RopeShape& shape);
/// Whether the rows of these tensors, which have four axes, can move `width` elements at a time.
[[nodiscard]] bool allow_vectors(int width, std::initializer_list<const Tensor*> tensors);

/// A call whose arguments have passed their checks, with the axes that were left out put in.
struct RopeCall {
  /// `implies_positions` if there are none because the kernel works them out. Tables then have a
  /// row for each position.
  explicit RopeCall(const RopeArgs& args, bool implies_positions = false);

  Tensor q;  ///< [batch, tokens, heads, head_dim], as are the next three.
  Tensor k;
  Tensor q_out;  ///< q itself, if the call is in place.
  Tensor k_out;
  Tensor positions;  ///< [axes, batch or 1, tokens], or left out.
  Tensor cos;        ///< [batch or 1, rows, pairs], or left out.
  Tensor sin;
  RopeShape shape;
  /// Null with tables. Those of a plain base last until this thread makes its next `RopeCall`.
  const RopeFrequencies* frequencies = nullptr;

  [[nodiscard]] std::int64_t tokens() const { return q.size(0) * q.size(1); }
  [[nodiscard]] int heads() const { return shape.q_heads + shape.k_heads; }
};

/// Sets as many frequencies as the call has pairs.
void describe_angles(kernel::AngleParams<kernel::max_rope_pairs>& params, const RopeArgs& args,
                     const RopeCall& call);

}  // namespace nereid
