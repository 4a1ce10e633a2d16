// Attention over a pool of pages that all sequences share.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "nereid/runtime.hpp"
#include "nereid/scoring.hpp"

namespace nereid {

struct PagedShape {
  Dtype dtype = Dtype::bf16;
  int q_heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int page_size = 16;
  Dtype kv_dtype = dtype;        ///< It may be e4m3 or i8 under 16-bit queries.
  int value_dim = 0;             ///< head_dim if 0.
  bool shared_prefixes = false;  ///< Gives the plan room for `find_shared_prefixes`.
  // The rest matters only to `prepare`: one plan serves calls that differ in it.
  std::optional<double> scale{};
  bool ragged = false;  ///< Also for calls with `query_offsets`.
  bool causal = true;
  bool tree_mask = false;        ///< Also for calls with one.
  bool batch_invariant = false;  ///< Also for calls with it.
  Scoring scoring{};             ///< Only which features are on matters, and the bias's dtype.
  bool strided = false;  ///< Also for tensors whose rows are not contiguous and 16-byte aligned.
};

/// Loads every attention and append kernel that calls of this shape can need.
/// Returns the bytes of workspace that each `PagedPlan` allocates.
NEREID_API std::size_t prepare(Runtime& runtime, const PagedShape& shape, const Limits& limits = {},
                               Stream stream = nullptr);

/// The workspace and the error flags of paged calls. All layers and steps can share one plan, but
/// calls that may overlap in time, as on two streams, each need their own. It must outlive the
/// work and the graphs that use it, and its runtime must outlive it.
class NEREID_API PagedPlan {
 public:
  /// Allocates in the context of `stream`, so it cannot be made during graph capture.
  PagedPlan(Runtime& runtime, const PagedShape& shape, Stream stream = nullptr);
  PagedPlan(PagedPlan&&) noexcept;
  PagedPlan& operator=(PagedPlan&&) noexcept;
  ~PagedPlan();

  /// Throws if a kernel has met a length, offset, page id or slot out of range, a tree of too many
  /// queries, or a prefix that is no longer shared, since the last check. It never waits for the
  /// GPU, so it speaks only of work that has run.
  void check();

  struct NEREID_HIDDEN State;
  /// For the library's own operations.
  [[nodiscard]] State& state() { return *state_; }
  [[nodiscard]] const State& state() const { return *state_; }

 private:
  std::unique_ptr<State> state_;
};

/// [pages, kv_heads, page_size, head_dim or value_dim]. Dense is the fastest layout; pass a
/// token-major pool as `pool.transpose(1, 2)`.
struct PagedCache {
  Tensor k{};
  Tensor v{};
};

/// Any mix of decode steps, speculative verification and chunks of prefill. A sequence's queries
/// are its newest tokens, which must already be in the cache.
struct PagedArgs {
  Tensor q{};  ///< [queries, q_heads, head_dim], sequence after sequence.
  PagedCache cache{};
  /// Each sequence's page ids in order, i32 or i64: [sequences, max_pages], or [pages] with
  /// `page_offsets`.
  Tensor block_table{};
  Tensor lengths{};  ///< [sequences]: tokens in the cache, the newest included.
  Tensor out{};      ///< [queries, q_heads, value_dim], in q's dtype; f16 or bf16 for e4m3.
  Tensor lse{};      ///< [queries, q_heads], f32: the natural log-sum-exp. Optional.
  std::optional<double> scale{};  ///< 1/sqrt(head_dim) unless given.
  Scoring scoring{};
  Scales scales{};
  /// [sequences + 1]: where each sequence starts in q, then the end. Other rows get 0. Without it,
  /// each has one.
  Tensor query_offsets{};
  Tensor page_offsets{};  ///< [sequences + 1]: the same for a block table in CSR form.
  bool causal = true;
  /// [queries], i64. Bit j says whether the query sees its sequence's query j. It narrows the
  /// causal mask, and a draft's position follows from its depth. In a sequence of over 64 queries,
  /// a word other than 0 that hides an earlier query is a fault.
  Tensor tree_mask{};
  /// Reads once the pages that the plan's last `find_shared_prefixes` found in common.
  bool shared_prefixes = false;
  /// A token's output has the same bits in any batch and any chunk, decoded or prefilled.
  bool batch_invariant = false;
  /// The most queries that a sequence has, or 0 if unknown. It only helps to choose the kernel.
  std::int64_t max_queries = 0;
  const Config* config = nullptr;
};

/// A sequence whose length, offsets or page id is out of range gives NaN, and makes
/// `PagedPlan::check` throw.
NEREID_API void paged_attention(PagedPlan& plan, const PagedArgs& args, Stream stream = nullptr);

/// Finds the sequences that begin with the same pages, on the device and without waiting for it.
/// It reads only the block table, the lengths and the offsets. Call it once for all layers,
/// whenever those have changed. The plan's shape must have `shared_prefixes`.
NEREID_API void find_shared_prefixes(PagedPlan& plan, const PagedArgs& args,
                                     Stream stream = nullptr);

[[nodiscard]] NEREID_API Choice choice_for(PagedPlan& plan, const PagedArgs& args,
                                           Stream stream = nullptr);

}  // namespace nereid
