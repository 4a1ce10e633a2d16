#include "operations/append/call.hpp"
#include "operations/paged/operation.hpp"
#include "operations/paged/plan.hpp"
#include "operations/step/call.hpp"
#include "operations/step/operation.hpp"

namespace nereid {

std::vector<Key> append_keys(const StepShape& shape, const Limits& limits) {
  const bool is_transformed = shape.rotary || shape.q_norm || shape.k_norm;
  std::vector<Key> keys;
  for (const Dtype dtype :
       is_transformed ? std::vector{shape.paged.dtype} : token_dtypes(shape.paged)) {
    TokenClass tokens = token_class_of(shape, dtype);
    for (const Placing placing : {Placing::given, Placing::batch}) {
      tokens.placing = placing;
      add_append_keys(keys, shape.paged, tokens, limits);
    }
  }
  return keys;
}

std::vector<Key> step_keys(const StepShape& shape, const Limits& limits) {
  const TokenClass tokens = token_class_of(shape, shape.paged.dtype);
  const int widest = widest_vector(shape.paged, tokens.rotary);
  std::vector<Key> keys;
  for (const Key& paged : paged_keys(shape.paged, limits)) {
    // Tokens in another dtype, and those of a batch with prefill, are written by a launch of their
    // own.
    if (paged.number("MIXED") != 0 || token_dtypes(shape.paged).size() > 1) keys.push_back(paged);
    for (const int vector : {widest, shape.paged.strided ? 1 : widest}) {
      if (Key key = paged; add_tokens(key, tokens, vector)) keys.push_back(key);
    }
  }
  return keys;
}

Key key_of(const PagedPlan& plan, const StepArgs& args) {
  StepCall call(plan.state().shape, args);
  return call.attention_key(key_of(plan, call.attention()));
}

void attention_step(PagedPlan& plan, const StepArgs& args, Stream stream) {
  PagedPlan::State& state = plan.state();
  StepCall call(state.shape, args);
  kernel::PagedParams params;
  const Key key = call.attention_key(describe_paged(params, plan, call.attention()));
  if (params.batch.queries == 0) return;
  const auto allocate = [&](std::size_t bytes) {
    return state.queries.at_least(bytes, *state.dispatcher.device());
  };
  call.launch(state.runtime, state.select(step_kernel(), key, args.attention.config, stream),
              params, allocate, stream);
}

Choice choice_for(PagedPlan& plan, const StepArgs& args, Stream stream) {
  return plan.state()
      .select(step_kernel(), key_of(plan, args), args.attention.config, stream)
      .choice();
}

std::size_t prepare(Runtime& runtime, const StepShape& shape, const Limits& limits, Stream stream) {
  append_kernel().prepare(runtime, append_keys(shape, limits), stream);
  step_kernel().prepare(runtime, step_keys(shape, limits), stream);
  return prepare(runtime, shape.paged, limits, stream);
}

}  // namespace nereid
