#pragma once

#include <optional>

#include "jit/launch_memory.hpp"
#include "nereid/selection.hpp"
#include "nereid/step.hpp"
#include "operations/append/operation.hpp"

namespace nereid {

/// Marks a step whose batch a `CacheBatch` describes. Its k and v, and q if it is rotated, are
/// [sequences, tokens, heads, dim], and its tables have a row for each position.
struct CacheStep {
  int query_step;  ///< From one query's position to the next's: 0 or 1.
};

/// Throws if no kernel can write such tokens. Its `placing` is still to be set.
[[nodiscard]] TokenClass token_class_of(const StepShape& shape, Dtype tokens);

[[nodiscard]] std::vector<Key> append_keys(const StepShape& shape, const Limits& limits);
/// These are keys of `step_kernel`, which with no tokens is the kernel of paged attention.
[[nodiscard]] std::vector<Key> step_keys(const StepShape& shape, const Limits& limits);
[[nodiscard]] Key key_of(const PagedPlan& plan, const StepArgs& args);

/// A step whose new tokens have passed their checks. `describe_paged` on `attention()` makes the
/// other checks, and gives the `PagedParams` that the methods take. It refers to its arguments.
class StepCall {
 public:
  StepCall(const PagedShape& shape, const StepArgs& args, std::optional<CacheStep> cache = {});

  /// Queries that get a norm or rotary are a dense tensor here, which has no memory.
  [[nodiscard]] const PagedArgs& attention() const { return attention_; }

  /// Makes the key of paged attention into that of `step_kernel`.
  [[nodiscard]] Key attention_key(Key paged);

  /// With the selection for that key. `allocate` gives memory for the queries, if `out` cannot hold
  /// them.
  void launch(Runtime& runtime, const Selection& attention, kernel::PagedParams& params,
              const jit::LaunchMemory::Allocate& allocate, Stream stream);

  [[nodiscard]] bool transforms_queries() const { return class_.rotary.q_heads != 0; }

  // To write the tokens in a launch of their own.
  [[nodiscard]] Key append_key() const;
  /// The queries after norm and rotary: in `out`, or else dense at `memory`.
  [[nodiscard]] Tensor transformed_queries(const void* memory) const;
  void place_queries(kernel::PagedParams& params, const jit::LaunchMemory::Allocate& allocate);
  void write(const Selection& append, const kernel::PagedParams& params, Stream stream);

 private:
  /// It makes the last check: that the outputs are apart from q, k and v.
  [[nodiscard]] const AppendParams& append_params(const kernel::PagedParams& params);
  [[nodiscard]] bool out_holds_queries() const;
  [[nodiscard]] int vector() const;
  [[nodiscard]] std::int64_t tokens_each() const;
  [[nodiscard]] std::optional<RopeShape> describe_rotary(const RopeArgs& given);

  const PagedShape& shape_;
  bool is_over_cache_;
  PagedArgs attention_;
  Tensor q_;
  Tensor k_;
  Tensor v_;
  TokenClass class_;
  int vector_;  // The elements per access that q, k, v and the cache allow.
  bool is_one_launch_ = false;
  AppendParams append_;
};

}  // namespace nereid
