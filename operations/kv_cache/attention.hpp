// One step of attention over a cache, in the terms of FlashAttention's `flash_attn_with_kvcache`.
#pragma once

#include <optional>

#include "jit/launch_memory.hpp"
#include "nereid/rope.hpp"
#include "nereid/scoring.hpp"

namespace nereid {

/// A sequence that is outside the cache, or would overflow it, gives NaN and writes nothing to it.
struct KvCacheArgs {
  Tensor q{};  ///< [batch, queries, q_heads, head_dim], or packed, with `query_offsets`.
  /// [rows, tokens, kv_heads, head_dim], or [pages, page_size, ...] with a block table.
  Tensor k_cache{};
  Tensor v_cache{};
  Tensor out{};  ///< Like q.
  Tensor lse{};  ///< Like q without its last axis. Optional.
  Tensor k{};    ///< [batch, new_tokens, kv_heads, head_dim]: appended first. Optional.
  Tensor v{};
  Tensor cos{};  ///< [positions, rotary_dim/2]: rotates the new keys, and a copy of q. Optional.
  Tensor sin{};
  Pairing pairing = Pairing::half_split;

  // The tokens in the cache before the new ones. With none of these three, it is full.
  Tensor cached{};  ///< [batch]
  std::optional<std::int64_t> cached_by_all{};
  Tensor key_offsets{};  ///< [batch + 1], whose differences they are.

  Tensor query_offsets{};        ///< [batch + 1]
  std::int64_t max_queries = 0;  ///< With those, as for paged attention.
  Tensor rows{};                 ///< [batch]: each sequence's row of the cache. Optional.
  Tensor left_padding{};         ///< [batch]: leading tokens that no query sees. Optional.
  Tensor block_table{};          ///< [batch, max_pages]
  bool causal = false;
  std::optional<double> scale{};
  Scoring scoring{};  ///< With no function.
  bool batch_invariant = false;
};

/// Whether the caller should pass a dense copy of q. Several queries for each sequence must lie in
/// one run, and are worth a copy if they are strided.
[[nodiscard]] bool needs_gathering(const Tensor& q);

/// It needs no plan, and any streams and graphs may overlap. `allocate` is called only for memory
/// that the runtime does not keep, as in a capture.
void kv_cache_attention(Runtime& runtime, const KvCacheArgs& args,
                        const jit::LaunchMemory::Allocate& allocate, Stream stream);

}  // namespace nereid
