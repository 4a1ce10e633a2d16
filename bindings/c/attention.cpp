// Score functions, flash attention and merge.
#include "bindings/c/arguments.hpp"
#include "kernel_templates/attention/core/params.h"

using namespace nereid;
using namespace nereid::c;

namespace {

const char* text_of(const char* text) { return text != nullptr ? text : ""; }

ScoreFunction::Source source_of(const nereid_score_source& in) {
  ScoreFunction::Source source{text_of(in.range), text_of(in.mask), text_of(in.score)};
  for (const auto& [name, dtype, rank] :
       array("tensors", in.tensors, in.tensor_count, kernel::max_function_tensors))
    source.tensors.push_back(
        {&given("a tensor's name", name), dtype_of(text_of(name), dtype), rank});
  return source;
}

}  // namespace

nereid_status nereid_score_function_create(const nereid_score_source* source,
                                           nereid_score_function** function) {
  return create(function, [&] {
    return nereid_score_function{ScoreFunction(source_of(sized("source", source)))};
  });
}

void nereid_score_function_destroy(nereid_score_function* function) { delete function; }

nereid_status nereid_flash_attention(nereid_runtime* runtime, const nereid_flash_args* args,
                                     nereid_stream stream) {
  return guard([&] {
    FunctionTensors tensors;
    flash_attention(runtime_of(runtime), args_of(sized("args", args), tensors), stream);
  });
}

nereid_status nereid_prepare_flash(nereid_runtime* runtime, const nereid_flash_shape* shape,
                                   const nereid_limits* limits, nereid_stream stream) {
  return guard([&] {
    const nereid_flash_shape& in = sized("shape", shape);
    FunctionTensors tensors;
    prepare(runtime_of(runtime),
            FlashShape{.dtype = dtype_of("the shape", in.dtype),
                       .q_heads = in.q_heads,
                       .kv_heads = in.kv_heads,
                       .head_dim = in.head_dim,
                       .causal = in.causal,
                       .packed = in.packed,
                       .value_dim = in.value_dim,
                       .scale = unless_null(in.scale),
                       .scoring = scoring_of(in.scoring, tensors),
                       .strided = in.strided,
                       .batch_invariant = in.batch_invariant},
            limits_of(limits), stream);
  });
}

nereid_status nereid_merge(nereid_runtime* runtime, const nereid_merge_args* args,
                           nereid_stream stream) {
  return guard([&] {
    MergeParts parts;
    merge(runtime_of(runtime), args_of(sized("args", args), parts), stream);
  });
}

nereid_status nereid_prepare_merge(nereid_runtime* runtime, const nereid_merge_shape* shape,
                                   const nereid_limits* limits, nereid_stream stream) {
  return guard([&] {
    const nereid_merge_shape& in = sized("shape", shape);
    prepare(runtime_of(runtime),
            MergeShape{dtype_of("the shape", in.dtype),
                       dtype_of("result_dtype", or_default(in.result_dtype, in.dtype)), in.dim},
            limits_of(limits), stream);
  });
}
