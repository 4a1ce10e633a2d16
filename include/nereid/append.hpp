// Puts new tokens into a paged cache.
#pragma once

#include "nereid/paged.hpp"

namespace nereid {

/// The batch axis may be left out of k, v and slots.
struct AppendArgs {
  Tensor k{};  ///< [batch, tokens, kv_heads, head_dim]
  Tensor v{};  ///< [batch, tokens, kv_heads, value_dim]
  PagedCache cache{};
  Tensor slots{};  ///< [batch, tokens], i32 or i64: `page id * page_size + place in the page`.
  const Config* config = nullptr;
};

/// Copies tokens into the cache. A negative slot is padding, and is skipped. One past the end of
/// the pool is skipped too, and makes `PagedPlan::check` throw.
void append(PagedPlan& plan, const AppendArgs& args, Stream stream = nullptr);

[[nodiscard]] Choice choice_for(PagedPlan& plan, const AppendArgs& args, Stream stream = nullptr);

}  // namespace nereid
