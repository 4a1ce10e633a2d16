// Puts new tokens into a paged cache. The same launch can apply rotary embedding and quantise.
#pragma once

#include <cstddef>
#include <optional>

#include "nereid/paged.hpp"
#include "nereid/rope.hpp"

namespace nereid {

/// The batch axis may be left out of k, v and slots. k and v are only read.
struct AppendArgs {
  /// [batch, tokens, kv_heads, head_dim], in the cache's dtype or the plan's. Under e4m3 queries,
  /// it may also be f16 or bf16.
  Tensor k{};
  Tensor v{};  ///< [batch, tokens, kv_heads, value_dim], in k's dtype.
  PagedCache cache{};
  Tensor slots{};  ///< [batch, tokens], i32 or i64: `page id * page_size + place in the page`.
  /// 16-bit tokens are divided by `k` and `v` on their way into an 8-bit cache, then rounded to
  /// nearest even and saturated. An i8 cache needs both.
  Scales scales{};
  /// Rotates k on its way into the cache. Its `q` is optional, and is rotated as `rope` would, also
  /// where the slot is negative. Its `k`, `k_out` and `config` must be left out.
  std::optional<RopeArgs> rotary{};
  const Config* config = nullptr;
};

/// A negative slot is padding, and is skipped. One past the end of the pool is skipped too, and
/// makes `PagedPlan::check` throw.
NEREID_API void append(PagedPlan& plan, const AppendArgs& args, Stream stream = nullptr);

[[nodiscard]] NEREID_API Choice choice_for(PagedPlan& plan, const AppendArgs& args,
                                           Stream stream = nullptr);

/// Of appends with rotary. `prepare` for a `PagedShape` loads those without.
struct RotaryAppendShape {
  PagedShape paged{};
  RopeShape rotary{};  ///< As for `rope` on the same q and k. `q_heads` is 0 if calls have no q.
};

/// Loads every kernel that calls of this shape can need. Returns the workspace size, which is 0.
NEREID_API std::size_t prepare(Runtime& runtime, const RotaryAppendShape& shape,
                               const Limits& limits = {}, Stream stream = nullptr);

}  // namespace nereid
