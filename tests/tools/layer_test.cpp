// The example layer, end to end.
#include "tests/harness/support.hpp"
#include "tools/demo/checked_layer.hpp"

namespace nereid::test {
namespace {

constexpr PagedShape llama{.dtype = Dtype::bf16, .q_heads = 8, .kv_heads = 2, .head_dim = 128};

void check_step(const demo::CheckedStep& done) {
  check_accuracy(done.cache);
  check_accuracy(done.attention);
}

TEST_CASE("layer: prefill and decode agree with float64, and need only the prepared kernels") {
  RuntimeOptions strict = options();
  strict.require_prepared = true;
  Runtime prepared(strict);
  demo::CheckedLayer layer(prepared, llama, {.max_batch = 2, .max_length = 146});
  check_step(layer.forward(142));
  for (int step = 0; step < 4; ++step) check_step(layer.forward(1));  // The third opens a page.
  CHECK_NOTHROW(layer.layer().plan().check());
}

// The paged reference reads the cache, so it alone would not notice a token in the wrong place.
TEST_CASE("layer: decoding a token gives what a prefill of the whole sequence gives") {
  constexpr int tokens = 34;
  constexpr int prompt = 31;
  const Limits limits{.max_batch = 2, .max_length = tokens};
  Workspace workspace(runtime());
  constexpr int heads = llama.q_heads + 2 * llama.kv_heads;
  const Tensor whole = workspace.normal(llama.dtype, {2, tokens, heads, llama.head_dim});
  const auto first_tokens = [&](int count) {
    return workspace.filled(llama.dtype, {std::int64_t{2} * count, heads, llama.head_dim},
                            workspace.download(whole.slice(1, 0, count)).values());
  };

  example::ToyEngine at_once(runtime(), llama, limits);
  example::LlamaLayer first(runtime(), llama, at_once.cache(), limits);
  first.forward(at_once.schedule(first_tokens(tokens)));

  example::ToyEngine stepwise(runtime(), llama, limits);
  example::LlamaLayer second(runtime(), llama, stepwise.cache(), limits);
  second.forward(stepwise.schedule(first_tokens(prompt)));
  for (int token = prompt; token < tokens; ++token) {
    const example::Step step = stepwise.schedule(whole.select(1, token));
    second.forward(step);
    const StepArgs wanted = first.args(step);
    check_accuracy(
        compare(workspace, wanted.attention, attention_reference_for(workspace, wanted)));
  }
}

}  // namespace
}  // namespace nereid::test
