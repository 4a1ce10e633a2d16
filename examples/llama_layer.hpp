// The attention of one Llama layer, from its fused QKV projection to the input of its output
// projection.
#pragma once

#include <nereid/nereid.hpp>

namespace example {

/// The new tokens of a batch, sequence after sequence: prompts, chunks of them, or one token each.
struct Step {
  nereid::Tensor qkv;            ///< [tokens, q_heads + 2 * kv_heads, head_dim]
  nereid::Tensor query_offsets;  ///< [batch + 1]: where each sequence's tokens start.
  std::int64_t max_queries = 0;  ///< The most tokens that a sequence has.
  nereid::Tensor block_table;    ///< [batch, max_pages]
  nereid::Tensor lengths;        ///< [batch], with the new tokens.
  nereid::Tensor out;            ///< [tokens, q_heads, head_dim]
};

class LlamaLayer {
 public:
  /// Loads every kernel, so that no step within the limits waits for a compiler.
  LlamaLayer(nereid::Runtime& runtime, const nereid::PagedShape& shape,
             const nereid::PagedCache& cache, const nereid::Limits& limits)
      : shape_(shape), cache_(cache), plan_(runtime, shape) {
    shape_.ragged = true;
    prepare(runtime, nereid::StepShape{.paged = shape_, .rotary = nereid::RopeShape{}}, limits);
  }

  void forward(const Step& step, nereid::Stream stream = nullptr) {
    nereid::attention_step(plan_, args(step), stream);
  }

  /// The table and the lengths give each token its slot and its position.
  [[nodiscard]] nereid::StepArgs args(const Step& step) const {
    // Views into the fused tensor: nothing is copied.
    const int keys = shape_.q_heads;
    const int values = keys + shape_.kv_heads;
    return {.attention = {.q = step.qkv.slice(1, 0, keys),
                          .cache = cache_,
                          .block_table = step.block_table,
                          .lengths = step.lengths,
                          .out = step.out,
                          .query_offsets = step.query_offsets,
                          .max_queries = step.max_queries},
            .k = step.qkv.slice(1, keys, values),
            .v = step.qkv.slice(1, values, step.qkv.size(1)),
            .rotary = nereid::RopeArgs{.base = 500000}};
  }

  [[nodiscard]] nereid::PagedPlan& plan() { return plan_; }

 private:
  nereid::PagedShape shape_;
  nereid::PagedCache cache_;
  nereid::PagedPlan plan_;
};

}  // namespace example
