#include <algorithm>

#include "kernel_templates/append/params.h"
#include "operations/append/call.hpp"
#include "operations/arguments.hpp"
#include "operations/built_in.hpp"
#include "operations/paged/plan.hpp"

namespace nereid {
namespace {

void specialise(Specialisation& spec, const Meta& meta) {
  require(meta.config.num_stages <= 1, "it has no pipeline, so num_stages can only be 1");
  spec.path = "kernel_templates/append/append.cuh";
  spec.shared_bytes = kernel::shared_bytes_per_pair * meta.key.constant("ROTARY_DIM") / 2;
}

/// Of tokens that are not rotated, which a `rotary_dim` of 0 says here.
RopeShape unrotated(const PagedShape& shape, Dtype dtype) {
  return {.dtype = dtype, .k_heads = shape.kv_heads, .head_dim = shape.head_dim};
}

Key make_key(const PagedShape& shape, const RopeShape& tokens, int vector, std::int64_t count) {
  return rotary_key(tokens,
                    {{"KV_DTYPE", shape.kv_dtype},
                     {"VALUE_DIM", value_dim_of(shape)},
                     {"PAGE_SIZE", shape.page_size},
                     {"VECTOR", vector}},
                    {"tokens", count});
}

Key key_of(const PagedShape& shape, const AppendCall& call) {
  RopeShape tokens = call.rotary ? call.rotary->shape : unrotated(shape, call.k.dtype());
  tokens.k_heads = shape.kv_heads;  // The rotary call has only q.
  const int widest = widest_vector(shape, tokens);
  const bool aligned =
      allow_vectors(widest, {&call.k, &call.v, &call.cache.k, &call.cache.v}) &&
      (!call.rotary || allow_vectors(widest, {&call.rotary->q, &call.rotary->q_out}));
  return make_key(shape, tokens, aligned ? widest : 1, call.slots.elements());
}

std::vector<Key> keys_for(const PagedShape& shape, const RopeShape& tokens, const Limits& limits) {
  std::ignore = class_of(shape);
  check_limits(limits);
  std::vector<Key> keys;
  for (const auto count : buckets_up_to({limits.max_batch, limits.max_length})) {
    for (const int vector : {widest_vector(shape, tokens), 1})
      keys.push_back(make_key(shape, tokens, vector, count));
  }
  return keys;
}

}  // namespace

const JitKernel& append_kernel() {
  static const auto& made = built_in<kernel::AppendParams<kernel::max_rope_pairs>>(
      {.name = "append", .heuristics = specialise, .trial = append_trial});
  return made;
}

Key key_of(const PagedShape& shape, const AppendArgs& args) {
  return key_of(shape, AppendCall(shape, args));
}

std::vector<Key> append_keys(const PagedShape& shape, const Limits& limits) {
  std::vector<Key> keys = keys_for(shape, unrotated(shape, shape.kv_dtype), limits);
  for (const Dtype wide : {Dtype::f16, Dtype::bf16}) {
    if (wide == shape.kv_dtype || !takes_tokens(shape, wide)) continue;
    std::ranges::copy(keys_for(shape, unrotated(shape, wide), limits), std::back_inserter(keys));
  }
  return keys;
}

std::vector<Key> append_keys(const RotaryAppendShape& shape, const Limits& limits) {
  return keys_for(shape.paged, checked(shape), limits);
}

void append(PagedPlan& plan, const AppendArgs& args, Stream stream) {
  const PagedPlan::State& state = plan.state();
  const AppendCall call(state.shape, args);
  kernel::AppendParams<kernel::max_rope_pairs> params;
  params.k = rows_of(call.k);
  params.v = rows_of(call.v);
  params.pool = pool_of(args.cache);
  params.slots = indices_of(call.slots);
  params.tokens = call.slots.size(1);
  params.faults = state.faults.get();
  if (call.k.dtype() != state.shape.kv_dtype) {
    kernel::ScoreParams as_in_attention;
    class_of(state.shape).write_params(as_in_attention, args.scales, call.k.size(0), 0, 0);
    params.k_scales = as_in_attention.k_scales;
    params.v_scales = as_in_attention.v_scales;
  }
  if (call.rotary && args.rotary) {
    params.q = rows_of(call.rotary->q);
    params.q_out = rows_of(call.rotary->q_out);
    describe_angles(params.angles, *args.rotary, *call.rotary);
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
