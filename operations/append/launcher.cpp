#include "operations/append/call.hpp"
#include "operations/append/operation.hpp"
#include "operations/arguments.hpp"
#include "operations/built_in.hpp"
#include "operations/paged/plan.hpp"

namespace nereid {
namespace {

Key key_of(const PagedShape& shape, const AppendCall& call) {
  TokenClass tokens = {call.rotary ? call.rotary->shape : unrotated(shape, call.k.dtype())};
  tokens.rotary.k_heads = shape.kv_heads;  // The rotary call has only q.
  const int widest = widest_vector(shape, tokens.rotary);
  const bool aligned =
      allow_vectors(widest, {&call.k, &call.v, &call.cache.k, &call.cache.v}) &&
      (!call.rotary || allow_vectors(widest, {&call.rotary->q, &call.rotary->q_out}));
  return append_key(shape, tokens, aligned ? widest : 1, call.slots.elements());
}

}  // namespace

Key key_of(const PagedShape& shape, const AppendArgs& args) {
  return key_of(shape, AppendCall(shape, args));
}

std::vector<Key> append_keys(const PagedShape& shape, const Limits& limits) {
  std::vector<Key> keys;
  for (const Dtype dtype : token_dtypes(shape))
    add_append_keys(keys, shape, {unrotated(shape, dtype)}, limits);
  return keys;
}

std::vector<Key> append_keys(const RotaryAppendShape& shape, const Limits& limits) {
  std::vector<Key> keys;
  add_append_keys(keys, shape.paged, {checked(shape)}, limits);
  return keys;
}

void append(PagedPlan& plan, const AppendArgs& args, Stream stream) {
  const PagedPlan::State& state = plan.state();
  const AppendCall call(state.shape, args);
  AppendParams params;
  params.tokens.k = rows_of(call.k);
  params.tokens.v = rows_of(call.v);
  params.pool = pool_of(args.cache);
  params.tokens.slots = indices_of(call.slots);
  params.tokens_each = call.slots.size(1);
  params.faults = state.faults.get();
  if (call.k.dtype() != state.shape.kv_dtype) {
    kernel::ScoreParams as_in_attention;
    class_of(state.shape).write_params(as_in_attention, args.scales, call.k.size(0), 0, 0);
    params.tokens.k_scales = as_in_attention.k_scales;
    params.tokens.v_scales = as_in_attention.v_scales;
  }
  if (call.rotary && args.rotary) {
    params.q = rows_of(call.rotary->q);
    params.q_out = rows_of(call.rotary->q_out);
    describe_angles(params.tokens.angles, *args.rotary, *call.rotary);
  }
  if (call.slots.elements() == 0) return;
  state.select(append_kernel(), key_of(state.shape, call), args.config, stream)
      .launch({call.slots.elements()}, {by_value(params)}, stream);
}

Choice choice_for(PagedPlan& plan, const AppendArgs& args, Stream stream) {
  const PagedPlan::State& state = plan.state();
  return state.select(append_kernel(), key_of(state.shape, args), args.config, stream).choice();
}

std::size_t prepare(Runtime& runtime, const RotaryAppendShape& shape, const Limits& limits,
                    Stream stream) {
  append_kernel().prepare(runtime, append_keys(shape, limits), stream);
  return 0;
}

}  // namespace nereid
