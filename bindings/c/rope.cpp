// Rotary embedding and its frequencies.
#include "bindings/c/arguments.hpp"

using namespace nereid;
using namespace nereid::c;

namespace {

RopeScaling scaling_of(const nereid_rope_scaling* scaling, int pairs) {
  if (scaling == nullptr) return {};
  const nereid_rope_scaling& in = sized("scaling", scaling);
  constexpr YarnScaling yarn;
  constexpr Llama3Scaling llama;
  const double factor = or_default(in.factor, 1.0);
  switch (in.type) {
    case NEREID_ROPE_LINEAR:
      return LinearScaling{factor};
    case NEREID_ROPE_DYNAMIC_NTK:
      return DynamicNtkScaling{factor, in.original_length, in.length};
    case NEREID_ROPE_YARN:
      return YarnScaling{.factor = factor,
                         .original_length = in.original_length,
                         .beta_fast = or_default(in.beta_fast, yarn.beta_fast),
                         .beta_slow = or_default(in.beta_slow, yarn.beta_slow),
                         .truncate = !in.no_truncate,
                         .mscale = or_default(in.mscale, yarn.mscale),
                         .mscale_all_dim = in.mscale_all_dim,
                         .magnitude = unless_zero(in.magnitude)};
    case NEREID_ROPE_LONG:
      return LongRopeScaling{.short_factors = array("short_factors", in.short_factors, pairs),
                             .long_factors = array("long_factors", in.long_factors, pairs),
                             .factor = factor,
                             .original_length = in.original_length,
                             .length = in.length,
                             .magnitude = unless_zero(in.magnitude)};
    case NEREID_ROPE_LLAMA3:
      return Llama3Scaling{
          .factor = or_default(in.factor, llama.factor),
          .original_length = or_default(in.original_length, llama.original_length),
          .low_freq_factor = or_default(in.low_freq_factor, llama.low_freq_factor),
          .high_freq_factor = or_default(in.high_freq_factor, llama.high_freq_factor)};
    default:
      fail(ErrorCode::invalid_argument,
           "scaling needs a nereid_rope_type, such as NEREID_ROPE_YARN, but has {}", in.type);
  }
}

}  // namespace

nereid_status nereid_rope_frequencies_create(int32_t rotary_dim, double base,
                                             const nereid_rope_scaling* scaling,
                                             nereid_rope_frequencies** frequencies) {
  return create(frequencies, [&] {
    return nereid_rope_frequencies{{rotary_dim, base, scaling_of(scaling, rotary_dim / 2)}};
  });
}

nereid_status nereid_rope_frequencies_from_radians(const double* radians, int32_t pairs,
                                                   double magnitude,
                                                   nereid_rope_frequencies** frequencies) {
  return create(frequencies, [&] {
    return nereid_rope_frequencies{RopeFrequencies(array("radians", radians, pairs), magnitude)};
  });
}

void nereid_rope_frequencies_destroy(nereid_rope_frequencies* frequencies) { delete frequencies; }

nereid_status nereid_rope(nereid_runtime* runtime, const nereid_rope_args* args,
                          nereid_stream stream) {
  return guard([&] { rope(runtime_of(runtime), args_of(sized("args", args)), stream); });
}

nereid_status nereid_prepare_rope(nereid_runtime* runtime, const nereid_rope_shape* shape,
                                  const nereid_limits* limits, nereid_stream stream) {
  return guard([&] {
    prepare(runtime_of(runtime), shape_of(sized("shape", shape)), limits_of(limits), stream);
  });
}
