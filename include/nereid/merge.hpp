// Attention over all keys, from attention over parts of them.
#pragma once

#include <cstddef>
#include <span>

#include "nereid/runtime.hpp"
#include "nereid/tensor.hpp"

namespace nereid {

/// What an attention call wrote, in either of its layouts.
struct AttentionResult {
  Tensor out{};  ///< [batch, queries, heads, dim] or [queries, heads, dim]: f16, bf16 or f32.
  Tensor lse{};  ///< [batch, heads, queries] or [queries, heads], f32.
};

struct MergeArgs {
  /// From 1 to 16, all alike. They are summed in this order. One alone may have had a sink.
  /// A row whose lse is infinite is empty.
  std::span<const AttentionResult> parts{};
  /// It may be one of the parts, and may have another float dtype. Its lse is optional.
  AttentionResult result{};
  const Config* config = nullptr;
};

NEREID_API void merge(Runtime& runtime, const MergeArgs& args, Stream stream = nullptr);

[[nodiscard]] NEREID_API Choice choice_for(Runtime& runtime, const MergeArgs& args,
                                           Stream stream = nullptr);

struct MergeShape {
  Dtype dtype = Dtype::bf16;
  Dtype result_dtype = dtype;
  int dim = 0;
};

/// Loads every kernel that calls of this shape can need. Returns the workspace size, which is 0.
NEREID_API std::size_t prepare(Runtime& runtime, const MergeShape& shape, const Limits& limits = {},
                               Stream stream = nullptr);

}  // namespace nereid
