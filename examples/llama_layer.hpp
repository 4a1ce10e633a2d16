// The attention of one Llama layer, from its fused QKV projection to the input of its output
// projection. Each stage's arguments have a function of their own, so they can be inspected.
#pragma once

#include <nereid/nereid.hpp>

namespace example {

/// The new tokens of a batch: whole prompts of one length, or one token for each sequence.
struct Step {
  nereid::Tensor qkv;          ///< [batch, tokens, q_heads + 2 * kv_heads, head_dim]
  nereid::Tensor positions;    ///< [batch, tokens]
  nereid::Tensor slots;        ///< [batch, tokens]: where in the cache each token goes.
  nereid::Tensor block_table;  ///< [batch, max_pages]
  nereid::Tensor lengths;      ///< [batch], with the new tokens.
  nereid::Tensor out;          ///< [batch, tokens, q_heads, head_dim]
};

class LlamaLayer {
 public:
  /// Loads every kernel, so that no step within the limits waits for a compiler.
  LlamaLayer(nereid::Runtime& runtime, const nereid::PagedShape& shape,
             const nereid::PagedCache& cache, const nereid::Limits& limits)
      : runtime_(runtime), shape_(shape), cache_(cache), plan_(runtime, shape) {
    prepare(runtime, nereid::RopeShape{shape.dtype, shape.q_heads, shape.kv_heads, shape.head_dim},
            limits);
    prepare(runtime,
            nereid::FlashShape{.dtype = shape.dtype,
                               .q_heads = shape.q_heads,
                               .kv_heads = shape.kv_heads,
                               .head_dim = shape.head_dim,
                               .causal = true},
            limits);
    prepare(runtime, shape, limits);
  }

  void prefill(const Step& step, nereid::Stream stream = nullptr) {
    nereid::rope(runtime_, rope_args(step), stream);
    nereid::flash_attention(runtime_, flash_args(step), stream);
    nereid::append(plan_, append_args(step), stream);
  }

  void decode(const Step& step, nereid::Stream stream = nullptr) {
    nereid::rope(runtime_, rope_args(step), stream);
    nereid::append(plan_, append_args(step), stream);
    nereid::paged_attention(plan_, paged_args(step), stream);
  }

  [[nodiscard]] nereid::RopeArgs rope_args(const Step& step) const {
    return {.q = q(step), .k = k(step), .positions = step.positions, .base = 500000};
  }
  [[nodiscard]] nereid::FlashArgs flash_args(const Step& step) const {
    return {.q = q(step), .k = k(step), .v = v(step), .out = step.out, .causal = true};
  }
  [[nodiscard]] nereid::AppendArgs append_args(const Step& step) const {
    return {.k = k(step), .v = v(step), .cache = cache_, .slots = step.slots};
  }
  [[nodiscard]] nereid::PagedArgs paged_args(const Step& step) const {
    return {.q = q(step).select(1, 0),
            .cache = cache_,
            .block_table = step.block_table,
            .lengths = step.lengths,
            .out = step.out.select(1, 0)};
  }

  [[nodiscard]] nereid::PagedPlan& plan() { return plan_; }

 private:
  // Views into the fused tensor: nothing is copied.
  [[nodiscard]] nereid::Tensor q(const Step& step) const {
    return step.qkv.slice(2, 0, shape_.q_heads);
  }
  [[nodiscard]] nereid::Tensor k(const Step& step) const {
    return step.qkv.slice(2, shape_.q_heads, shape_.q_heads + shape_.kv_heads);
  }
  [[nodiscard]] nereid::Tensor v(const Step& step) const {
    return step.qkv.slice(2, shape_.q_heads + shape_.kv_heads, step.qkv.size(2));
  }

  nereid::Runtime& runtime_;
  nereid::PagedShape shape_;
  nereid::PagedCache cache_;
  nereid::PagedPlan plan_;
};

}  // namespace example
