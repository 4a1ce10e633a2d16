// One layer's attention in a serving engine: norm, rotary, the cache write and paged attention.
#pragma once

#include <cstddef>
#include <optional>

#include "nereid/paged.hpp"
#include "nereid/rope.hpp"

namespace nereid {

/// q, k and v are only read, so they may be views of one fused tensor.
struct StepArgs {
  /// Its lengths include the new tokens. Its `scales.k` and `scales.v` also quantise them.
  PagedArgs attention{};
  /// [queries, kv_heads, head_dim], in q's dtype. With no norm and no rotary, in any dtype that
  /// `append` takes.
  Tensor k{};
  Tensor v{};  ///< [queries, kv_heads, value_dim], in k's dtype.
  /// [queries], as in `append`. If left out, the block table and the lengths place the tokens.
  Tensor slots{};
  /// Gives only the angles, for q and k: its `q`, `k`, outputs and `config` must be left out. With
  /// neither positions nor tables, a token's position is its index in its sequence, and a draft's
  /// is the length of the past plus its depth in the tree.
  std::optional<RopeArgs> rotary{};
  /// [head_dim], in q's dtype or f32: the weights of an RMS norm of each head, before rotary.
  /// Each is optional.
  Tensor q_norm{};
  Tensor k_norm{};
  double norm_eps = 1e-6;
};

/// Gives the result of the norms, `append` with rotary, and `paged_attention`. Without norms, the
/// cache gets the bits that `append` gives. A call that throws has written nothing.
NEREID_API void attention_step(PagedPlan& plan, const StepArgs& args, Stream stream = nullptr);

/// Of the kernel that attends.
[[nodiscard]] NEREID_API Choice choice_for(PagedPlan& plan, const StepArgs& args,
                                           Stream stream = nullptr);

struct StepShape {
  PagedShape paged{};
  /// Only `rotary_dim`, `pairing`, `position_axes` and `table_dtype` are read.
  std::optional<RopeShape> rotary{};
  bool q_norm = false;
  bool k_norm = false;
};

/// Loads every kernel that steps of this shape can need, with or without slots and positions.
/// Returns the bytes of workspace that each `PagedPlan` allocates.
NEREID_API std::size_t prepare(Runtime& runtime, const StepShape& shape, const Limits& limits = {},
                               Stream stream = nullptr);

}  // namespace nereid
