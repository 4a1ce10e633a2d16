#include "operations/append/call.hpp"
#include "operations/paged/operation.hpp"
#include "operations/paged/plan.hpp"
#include "operations/step/call.hpp"

namespace nereid {

std::vector<Key> append_keys(const StepShape& shape, const Limits& limits) {
  const bool is_treated = shape.rotary || shape.q_norm || shape.k_norm;
  std::vector<Key> keys;
  for (const Dtype dtype :
       is_treated ? std::vector{shape.paged.dtype} : token_dtypes(shape.paged)) {
    TokenClass tokens = token_class_of(shape, dtype);
    for (const Placing placing : {Placing::given, Placing::batch}) {
      tokens.placing = placing;
      add_append_keys(keys, shape.paged, tokens, limits);
    }
  }
  return keys;
}

Key key_of(const PagedPlan& plan, const StepArgs& args) {
  return key_of(plan, StepCall(plan.state().shape, args).attention());
}

void attention_step(PagedPlan& plan, const StepArgs& args, Stream stream) {
  PagedPlan::State& state = plan.state();
  StepCall call(state.shape, args);
  kernel::PagedParams params;
  const Key key = describe_paged(params, plan, call.attention());
  if (params.batch.queries == 0) return;
  const Selection& attention = state.select(paged_kernel(), key, args.attention.config, stream);
  const auto allocate = [&](std::size_t bytes) {
    return state.queries.at_least(bytes, *state.dispatcher.device());
  };
  call.write_and_attend(state.runtime, attention, params, allocate, stream);
}

Choice choice_for(PagedPlan& plan, const StepArgs& args, Stream stream) {
  return choice_for(plan, StepCall(plan.state().shape, args).attention(), stream);
}

std::size_t prepare(Runtime& runtime, const StepShape& shape, const Limits& limits, Stream stream) {
  append_kernel().prepare(runtime, append_keys(shape, limits), stream);
  return prepare(runtime, shape.paged, limits, stream);
}

}  // namespace nereid
