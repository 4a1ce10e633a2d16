// The example layer on random inputs, with every stage held against float64.
#pragma once

#include "examples/toy_engine.hpp"
#include "operations/trials/reference.hpp"

namespace nereid::demo {

struct CheckedStep {
  example::Step step;
  Accuracy rope;
  Accuracy append;
  Accuracy attention;

  [[nodiscard]] bool passed() const {
    return rope.passed() && append.passed() && attention.passed();
  }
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

  [[nodiscard]] CheckedStep prefill(std::int64_t tokens) {
    return run(tokens, &Layer::prefill, &Layer::flash_args);
  }
  [[nodiscard]] CheckedStep decode() { return run(1, &Layer::decode, &Layer::paged_args); }

  [[nodiscard]] example::LlamaLayer& layer() { return layer_; }
  [[nodiscard]] const Workspace& workspace() const { return workspace_; }

 private:
  using Layer = example::LlamaLayer;

  template <class Args>
  CheckedStep run(std::int64_t tokens, void (Layer::*phase)(const example::Step&, Stream),
                  Args (Layer::*attention_args)(const example::Step&) const) {
    const example::Step step = engine_.schedule(workspace_.normal(
        shape_.dtype, {batch_, tokens, shape_.q_heads + 2 * shape_.kv_heads, shape_.head_dim}));
    workspace_.poison(step.out);
    const RopeReference rotary(workspace_, layer_.rope_args(step));
    (layer_.*phase)(step, nullptr);
    const Args attention = (layer_.*attention_args)(step);
    return {step, rotary.compare(workspace_, layer_.rope_args(step)),
            compare(workspace_, layer_.append_args(step)),
            compare(workspace_, attention, reference_for(workspace_, attention))};
  }

  Workspace workspace_;
  PagedShape shape_;
  std::int64_t batch_;
  example::ToyEngine engine_;
  Layer layer_;
};

}  // namespace nereid::demo
