// Plans, paged attention, append and the step.
#include "bindings/c/arguments.hpp"

using namespace nereid;
using namespace nereid::c;

nereid_status nereid_paged_plan_create(nereid_runtime* runtime, const nereid_paged_shape* shape,
                                       nereid_stream stream, nereid_paged_plan** plan) {
  return create(plan, [&] {
    const auto& owner = given("runtime", runtime).value;
    FunctionTensors tensors;
    return nereid_paged_plan{owner, {*owner, shape_of(sized("shape", shape), tensors), stream}};
  });
}

void nereid_paged_plan_destroy(nereid_paged_plan* plan) { delete plan; }

nereid_status nereid_paged_plan_check(nereid_paged_plan* plan) {
  return guard([&] { given("plan", plan).value.check(); });
}

nereid_status nereid_paged_attention(nereid_paged_plan* plan, const nereid_paged_args* args,
                                     nereid_stream stream) {
  return guard([&] {
    FunctionTensors tensors;
    paged_attention(given("plan", plan).value, args_of(sized("args", args), tensors), stream);
  });
}

nereid_status nereid_find_shared_prefixes(nereid_paged_plan* plan, const nereid_paged_args* args,
                                          nereid_stream stream) {
  return guard([&] {
    FunctionTensors tensors;
    find_shared_prefixes(given("plan", plan).value, args_of(sized("args", args), tensors), stream);
  });
}

nereid_status nereid_append(nereid_paged_plan* plan, const nereid_append_args* args,
                            nereid_stream stream) {
  return guard([&] { append(given("plan", plan).value, args_of(sized("args", args)), stream); });
}

nereid_status nereid_attention_step(nereid_paged_plan* plan, const nereid_step_args* args,
                                    nereid_stream stream) {
  return guard([&] {
    FunctionTensors tensors;
    attention_step(given("plan", plan).value, args_of(sized("args", args), tensors), stream);
  });
}

nereid_status nereid_prepare_paged(nereid_runtime* runtime, const nereid_paged_shape* shape,
                                   const nereid_limits* limits, nereid_stream stream,
                                   size_t* workspace_bytes) {
  return guard([&] {
    FunctionTensors tensors;
    const std::size_t bytes = prepare(runtime_of(runtime), shape_of(sized("shape", shape), tensors),
                                      limits_of(limits), stream);
    if (workspace_bytes != nullptr) *workspace_bytes = bytes;
  });
}

nereid_status nereid_prepare_step(nereid_runtime* runtime, const nereid_step_shape* shape,
                                  const nereid_limits* limits, nereid_stream stream,
                                  size_t* workspace_bytes) {
  return guard([&] {
    FunctionTensors tensors;
    const nereid_step_shape& in = sized("shape", shape);
    StepShape step = {.paged = shape_of(sized("paged", in.paged), tensors),
                      .q_norm = in.q_norm,
                      .k_norm = in.k_norm};
    if (in.rotary != nullptr) step.rotary = shape_of(sized("rotary", in.rotary));
    const std::size_t bytes = prepare(runtime_of(runtime), step, limits_of(limits), stream);
    if (workspace_bytes != nullptr) *workspace_bytes = bytes;
  });
}

nereid_status nereid_prepare_rotary_append(nereid_runtime* runtime, const nereid_paged_shape* paged,
                                           const nereid_rope_shape* rotary,
                                           const nereid_limits* limits, nereid_stream stream) {
  return guard([&] {
    FunctionTensors tensors;
    prepare(runtime_of(runtime),
            RotaryAppendShape{shape_of(sized("paged", paged), tensors),
                              shape_of(sized("rotary", rotary))},
            limits_of(limits), stream);
  });
}
