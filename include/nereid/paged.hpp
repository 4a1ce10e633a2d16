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
  Dtype kv_dtype = dtype;  ///< It may be e4m3 under 16-bit queries.
  int value_dim = 0;       ///< head_dim if 0.
  // The rest matters only to `prepare`: one plan serves calls that differ in it.
  std::optional<double> scale{};
  Scoring scoring{};     ///< Only which features are on matters, and the bias's dtype.
  bool strided = false;  ///< Also for tensors whose rows are not contiguous and 16-byte aligned.
};

/// Loads every attention and append kernel that calls of this shape can need.
/// Returns the bytes of workspace that each `PagedPlan` allocates.
std::size_t prepare(Runtime& runtime, const PagedShape& shape, const Limits& limits = {},
                    Stream stream = nullptr);

/// The workspace and the error flags of paged calls. All layers and steps can share one plan, but
/// calls that may overlap in time, as on two streams, each need their own. It must outlive the
/// work and the graphs that use it, and its runtime must outlive it.
class PagedPlan {
 public:
  /// Allocates in the context of `stream`, so it cannot be made during graph capture.
  PagedPlan(Runtime& runtime, const PagedShape& shape, Stream stream = nullptr);
  PagedPlan(PagedPlan&&) noexcept;
  PagedPlan& operator=(PagedPlan&&) noexcept;
  ~PagedPlan();

  /// Throws if a kernel has met a length, page id or slot out of range since the last check.
  /// It never waits for the GPU, so it speaks only of work that has run.
  void check();

  struct State;
  /// For the library's own operations.
  [[nodiscard]] State& state() { return *state_; }

 private:
  std::unique_ptr<State> state_;
};

/// [pages, kv_heads, page_size, head_dim or value_dim]. Dense is the fastest layout; pass a
/// token-major pool as `pool.transpose(1, 2)`.
struct PagedCache {
  Tensor k{};
  Tensor v{};
};

struct PagedArgs {
  Tensor q{};  ///< [sequences, q_heads, head_dim]: the newest token of each sequence.
  PagedCache cache{};
  Tensor block_table{};  ///< [sequences, max_pages], i32: each sequence's page ids, in order.
  Tensor lengths{};      ///< [sequences], i32: tokens in the cache, the newest included.
  Tensor out{};          ///< [sequences, q_heads, value_dim], in q's dtype; f16 or bf16 for e4m3.
  Tensor lse{};          ///< [sequences, q_heads], f32: the natural log-sum-exp. Optional.
  std::optional<double> scale{};  ///< 1/sqrt(head_dim) unless given.
  Scoring scoring{};
  Scales scales{};
  const Config* config = nullptr;
};

/// One decode step. A sequence whose length or page id is out of range gives NaN, and makes
/// `PagedPlan::check` throw.
void paged_attention(PagedPlan& plan, const PagedArgs& args, Stream stream = nullptr);

[[nodiscard]] Choice choice_for(PagedPlan& plan, const PagedArgs& args, Stream stream = nullptr);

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
