// The example layer, end to end.
#include "tests/harness/support.hpp"
#include "tools/demo/checked_layer.hpp"

namespace nereid::test {
namespace {

constexpr PagedShape llama{.dtype = Dtype::bf16, .q_heads = 8, .kv_heads = 2, .head_dim = 128};

void check_step(const demo::CheckedStep& done) {
  check_accuracy(done.rope);
  check_accuracy(done.append);
  check_accuracy(done.attention);
}

TEST_CASE("layer: prefill and decode agree with float64, and need only the prepared kernels") {
  RuntimeOptions strict = options();
  strict.require_prepared = true;
  Runtime prepared(strict);
  demo::CheckedLayer layer(prepared, llama, {.max_batch = 2, .max_length = 146});
  check_step(layer.prefill(142));
  for (int step = 0; step < 4; ++step) check_step(layer.decode());  // The third opens a page.
  CHECK_NOTHROW(layer.layer().plan().check());
}

// The paged reference reads the cache, so it alone would not notice a token in the wrong place.
TEST_CASE("layer: decoding a token gives what a prefill of the whole sequence gives") {
  constexpr int tokens = 34;
  constexpr int prompt = 31;
  const Limits limits{.max_batch = 2, .max_length = tokens};
  Workspace workspace(runtime());
  const Workspace::Shape fused = {2, tokens, llama.q_heads + 2 * llama.kv_heads, llama.head_dim};
  const Tensor whole = workspace.normal(llama.dtype, fused);
  const Tensor pieces = workspace.poisoned(llama.dtype, fused);
  workspace.copy(pieces, whole);

  example::ToyEngine at_once(runtime(), llama, limits);
  example::LlamaLayer first(runtime(), llama, at_once.cache(), limits);
  const example::Step all = at_once.schedule(whole);
  first.prefill(all);

  example::ToyEngine stepwise(runtime(), llama, limits);
  example::LlamaLayer second(runtime(), llama, stepwise.cache(), limits);
  second.prefill(stepwise.schedule(pieces.slice(1, 0, prompt)));
  for (int token = prompt; token < tokens; ++token) {
    const example::Step step = stepwise.schedule(pieces.slice(1, token, token + 1));
    second.decode(step);
    FlashArgs wanted = first.flash_args(all);
    wanted.q = wanted.q.slice(1, token, token + 1);
    wanted.k = wanted.k.slice(1, 0, token + 1);
    wanted.v = wanted.v.slice(1, 0, token + 1);
    wanted.out = step.out;
    check_accuracy(compare(workspace, wanted, reference_for(workspace, wanted)));
  }
}

}  // namespace
}  // namespace nereid::test
