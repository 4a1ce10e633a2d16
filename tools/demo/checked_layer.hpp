// The example layer on random inputs, with every step held against float64.
#pragma once

#include "examples/toy_engine.hpp"
#include "operations/trials/reference.hpp"

namespace nereid::demo {

struct CheckedStep {
  example::Step step;
  Accuracy cache;
  Accuracy attention;

  [[nodiscard]] bool passed() const { return cache.passed() && attention.passed(); }
};

class CheckedLayer {
 public:
  /// The batch has `limits.max_batch` sequences.
  CheckedLayer(Runtime& runtime, const PagedShape& shape, const Limits& limits)
      : workspace_(runtime),
        shape_(shape),
        batch_(limits.max_batch),
        engine_(runtime, shape, limits),
        layer_(runtime, shape, engine_.cache(), limits) {}

  /// With so many new tokens for each sequence.
  [[nodiscard]] CheckedStep forward(std::int64_t tokens) {
    const example::Step step = engine_.schedule(workspace_.normal(
        shape_.dtype, {batch_ * tokens, shape_.q_heads + 2 * shape_.kv_heads, shape_.head_dim}));
    workspace_.poison(step.out);
    layer_.forward(step);
    const StepArgs args = layer_.args(step);
    return {step, compare_cache(workspace_, args),
            compare(workspace_, args.attention, attention_reference_for(workspace_, args))};
  }

  [[nodiscard]] example::LlamaLayer& layer() { return layer_; }
  [[nodiscard]] const Workspace& workspace() const { return workspace_; }

 private:
  Workspace workspace_;
  PagedShape shape_;
  std::int64_t batch_;
  example::ToyEngine engine_;
  example::LlamaLayer layer_;
};

}  // namespace nereid::demo
