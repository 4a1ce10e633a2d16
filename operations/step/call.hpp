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

/// Throws if no kernel can treat a step's tokens so. Its `placing` is still to be set.
[[nodiscard]] TokenClass token_class_of(const StepShape& shape, Dtype tokens);

[[nodiscard]] std::vector<Key> append_keys(const StepShape& shape, const Limits& limits);
/// Of the kernel that attends.
[[nodiscard]] Key key_of(const PagedPlan& plan, const StepArgs& args);

/// A step whose new tokens have passed their checks. `describe_paged` on `attention()` makes the
/// other checks, and gives the `PagedParams` that the methods take. It refers to its arguments.
class StepCall {
 public:
  StepCall(const PagedShape& shape, const StepArgs& args, std::optional<CacheStep> cache = {});

  /// Queries that get a norm or rotary are a dense tensor here, which has no memory.
  [[nodiscard]] const PagedArgs& attention() const { return attention_; }
  /// As they were given: [1 or sequences, tokens, q_heads, head_dim].
  [[nodiscard]] const Tensor& q() const { return q_; }

  [[nodiscard]] const TokenClass& token_class() const { return class_; }
  /// The elements per access that q, k, v and the cache allow.
  [[nodiscard]] int vector() const { return vector_; }
  /// It makes the last check: that the outputs are apart from q, k and v.
  [[nodiscard]] const NewTokens& new_tokens(const kernel::PagedParams& params);

  [[nodiscard]] bool treats_queries() const { return class_.rotary.q_heads != 0; }

  /// The step as two launches. `allocate` gives memory for the queries, if `out` cannot hold them.
  void write_and_attend(Runtime& runtime, const Selection& attention, kernel::PagedParams& params,
                        const jit::LaunchMemory::Allocate& allocate, Stream stream);

  // The parts of the first launch.
  [[nodiscard]] Key append_key() const;
  /// Like `q()`, after norm and rotary: in `out`, or else dense at `memory`.
  [[nodiscard]] Tensor treated_queries(const void* memory) const;
  void place_queries(kernel::PagedParams& params, const jit::LaunchMemory::Allocate& allocate);
  void write(const Selection& append, const kernel::PagedParams& params, Stream stream);

 private:
  [[nodiscard]] bool out_holds_queries() const;
  [[nodiscard]] std::int64_t blocks_each() const;
  [[nodiscard]] std::optional<RopeShape> describe_rotary(const RopeArgs& given);

  const PagedShape& shape_;
  bool is_over_cache_;
  PagedArgs attention_;
  Tensor q_;
  Tensor k_;
  Tensor v_;
  TokenClass class_;
  int vector_;
  AppendParams append_;
};

}  // namespace nereid
