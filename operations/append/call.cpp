#include "operations/append/call.hpp"

#include <algorithm>

#include "operations/arguments.hpp"
#include "operations/paged/plan.hpp"

namespace nereid {
namespace {

bool takes_tokens(const PagedShape& shape, Dtype dtype) {
  return dtype == shape.kv_dtype || dtype == shape.dtype ||
         (shape.dtype == Dtype::e4m3 && (dtype == Dtype::f16 || dtype == Dtype::bf16));
}

void check_tokens(const PagedShape& shape, Dtype dtype) {
  require(takes_tokens(shape, dtype),
          "k must have the cache's dtype {} or the plan's {}, or be f16 or bf16 if both are e4m3, "
          "but is {}",
          shape.kv_dtype, shape.dtype, dtype);
}

bool lies_in(const Tensor& part, const Tensor& whole) {
  return part.data() == whole.data() && std::ranges::equal(part.strides(), whole.strides());
}

RopeCall checked_rotary(const PagedShape& shape, const RopeArgs& given, const AppendCall& call) {
  require(!given.k && !given.k_out && given.config == nullptr,
          "rotary.k, rotary.k_out and rotary.config must be left out: append rotates its own k on "
          "the way into the cache, with its own config");
  require(given.q || !given.q_out, "rotary.q_out is given, so rotary.q must be too");
  if (given.q) {
    Argument("rotary.q", batched(given.q, 4))
        .has_shape("[batch, tokens, q_heads, head_dim] as in the plan",
                   {call.k.size(0), call.k.size(1), shape.q_heads, shape.head_dim})
        .has_dtype({call.k.dtype()});
  }
  RopeCall rotary(query_rotation(given, call.k));
  Output(rotary.shape.out_of_place ? "rotary.q_out" : "rotary.q", rotary.q_out)
      .is_apart_from("k", call.k)
      .is_apart_from("v", call.v)
      .is_apart_from("cache.k", call.cache.k)
      .is_apart_from("cache.v", call.cache.v);
  return rotary;
}

}  // namespace

std::vector<Dtype> token_dtypes(const PagedShape& shape) {
  std::vector dtypes = {shape.kv_dtype};
  for (const Dtype wide : {Dtype::f16, Dtype::bf16}) {
    if (wide != shape.kv_dtype && takes_tokens(shape, wide)) dtypes.push_back(wide);
  }
  return dtypes;
}

void check_new_tokens(const PagedShape& shape, const Tensor& k, const Tensor& v,
                      const PagedCache& cache, bool are_written_alike) {
  Argument("k", k).has_shape("[batch, tokens, kv_heads, head_dim] as in the plan",
                             {any_size, any_size, shape.kv_heads, shape.head_dim});
  check_tokens(shape, k.dtype());
  Argument("v", v)
      .has_shape("[batch, tokens, kv_heads, value_dim] as in the plan",
                 {k.size(0), k.size(1), shape.kv_heads, value_dim_of(shape)})
      .has_dtype({k.dtype()});
  check_cache(shape, cache);
  const Output keys("cache.k", cache.k);
  const Output values("cache.v", cache.v);
  // DeepSeek's values are the first columns of its keys, so both writes put the same bytes there.
  if (!are_written_alike || !lies_in(cache.v, cache.k) || !lies_in(v, k))
    values.is_apart_from("cache.k", cache.k);
}

Tensor checked_slots(const Tensor& slots, const Tensor& k) {
  const Tensor matrix = batched(slots, 2);
  Argument("slots", matrix)
      .has_shape("[batch, tokens]", {k.size(0), k.size(1)})
      .has_dtype({Dtype::i32, Dtype::i64});
  require_supported(matrix.elements() <= max_count, "{} tokens are too many; split the call",
                    matrix.elements());
  return matrix;
}

void check_quantisation(const PagedShape& shape, Dtype tokens, const Scales& scales) {
  require(
      shape.kv_dtype != Dtype::i8 || tokens == Dtype::i8 || (scales.k && scales.v),
      "an i8 cache needs scales.k and scales.v, or the tokens would be rounded to whole numbers");
}

RopeShape checked(const RotaryAppendShape& shape) {
  const auto& [paged, rotary] = shape;
  check_tokens(paged, rotary.dtype);
  require((rotary.q_heads == 0 || rotary.q_heads == paged.q_heads) &&
              rotary.k_heads == paged.kv_heads && rotary.head_dim == paged.head_dim,
          "rotary must have {} or 0 q_heads, {} k_heads and a head dim of {} like the paged shape, "
          "but has {}, {} and {}",
          paged.q_heads, paged.kv_heads, paged.head_dim, rotary.q_heads, rotary.k_heads,
          rotary.head_dim);
  require(rotary.q_heads != 0 || !rotary.out_of_place, "out_of_place is for q, but q_heads is 0");
  return checked(rotary);
}

RopeArgs query_rotation(RopeArgs rotary, const Tensor& k) {
  if (!rotary.q) rotary.q = batched(k, 4).slice(2, 0, 0);
  return rotary;
}

AppendCall::AppendCall(const PagedShape& shape, const AppendArgs& args)
    : k(batched(args.k, 4)), v(batched(args.v, 4)), cache(args.cache) {
  check_new_tokens(shape, k, v, cache,
                   !args.rotary && args.scales.v.data() == args.scales.k.data());
  slots = checked_slots(args.slots, k);
  require(!args.scales.q, "append does not quantise q, so scales.q must be left out");
  require((!args.scales.k && !args.scales.v) || k.dtype() != shape.kv_dtype,
          "scales are for tokens that are quantised, but k and v already have the cache's dtype {}",
          shape.kv_dtype);
  check_quantisation(shape, k.dtype(), args.scales);
  if (args.rotary) rotary = checked_rotary(shape, *args.rotary, *this);
}

}  // namespace nereid
