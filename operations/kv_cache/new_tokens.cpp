#include "operations/kv_cache/new_tokens.hpp"

#include "operations/append/call.hpp"
#include "operations/attention/shape_class.hpp"

namespace nereid {
namespace {

TokenConstants constants_of(const PagedShape& shape, const RopeShape& rotary, int vector) {
  return {{{"K_HEADS", shape.kv_heads},
           {"Q_HEADS", rotary.q_heads},
           {"ROTARY_DIM", rotary.rotary_dim},
           {"INTERLEAVED", flag(rotary.pairing == Pairing::interleaved)},
           {"TABLE_DTYPE", rotary.table_dtype.value_or(Dtype::f32)},
           {"VECTOR", vector}}};
}

RopeShape checked_rotary(const PagedShape& shape, const KvCacheArgs& args) {
  constexpr std::string_view axes = "[positions, rotary_dim/2]";
  const Tensor& cos = args.cos;
  Argument("cos", cos).has_shape(axes, {any_size, any_size});
  Argument("sin", args.sin).has_shape(axes, {cos.size(0), cos.size(1)}).has_dtype({cos.dtype()});
  require(cos.size(1) > 0 && cos.size(1) <= kernel::max_rope_pairs,
          "cos and sin must have 1 to {} columns, but have {}", kernel::max_rope_pairs,
          cos.size(1));
  Argument("k, as it is turned with q,", args.k).has_dtype({shape.dtype});
  return checked(RopeShape{.dtype = shape.dtype,
                           .q_heads = shape.q_heads,
                           .k_heads = shape.kv_heads,
                           .head_dim = shape.head_dim,
                           .rotary_dim = 2 * static_cast<int>(cos.size(1)),
                           .pairing = args.pairing,
                           .table_dtype = cos.dtype(),
                           .out_of_place = true});
}

kernel::Rows table_rows(const Tensor& table) {
  return {table.data(), 0, table.stride(0), 0, table.stride(1)};
}

}  // namespace

TokenConstants idle_constants(const PagedShape& shape) {
  const RopeShape unturned = {.dtype = shape.dtype};
  return constants_of(shape, unturned, widest_vector(shape, unturned));
}

CheckedTokens checked_tokens(const PagedShape& shape, const KvCacheArgs& args,
                             const PagedCache& pool, const Tensor& turned_q) {
  const bool turns = args.cos || args.sin;
  check_new_tokens(shape, args.k, args.v, pool, !turns);
  const RopeShape rotary = turns ? checked_rotary(shape, args) : RopeShape{.dtype = args.k.dtype()};
  const int widest = widest_vector(shape, rotary);
  const bool aligned = allow_vectors(widest, {&args.k, &args.v, &pool.k, &pool.v}) &&
                       (!turns || allow_vectors(widest, {&args.q}));
  // With no mask to order them, FlashAttention gives all queries the first new position.
  const auto [left, right] = args.scoring.window;
  return {constants_of(shape, rotary, aligned ? widest : 1),
          {.k = rows_of(args.k),
           .v = rows_of(args.v),
           .q = rows_of(args.q),
           .turned_q = rows_of(turned_q),
           .tables = {table_rows(args.cos), table_rows(args.sin),
                      static_cast<hw::u32>(args.cos.size(0))},
           .query_step = flag(args.causal || left >= 0 || right >= 0),
           .jobs_each = static_cast<hw::u32>(jobs_each(args))}};
}

}  // namespace nereid
