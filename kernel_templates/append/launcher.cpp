#include <numeric>

#include "kernel_templates/append/operation.hpp"
#include "kernel_templates/append/params.h"
#include "kernel_templates/arguments.hpp"
#include "kernel_templates/paged/plan.hpp"

namespace nereid {
namespace {

using autotune::Key;

void specialise(jit::KernelSpec& spec, const Key& /*key*/, const Config& config,
                const jit::Chip& /*chip*/) {
  require(config.num_stages <= 1, "it has no pipeline, so num_stages can only be 1");
  spec.path = "kernel_templates/append/append.cuh";
  spec.starts_early = true;
}

Key make_key(const PagedShape& shape, int vector, std::int64_t tokens) {
  return {{{"KV_DTYPE", shape.kv_dtype},
           {"HEAD_DIM", shape.head_dim},
           {"VALUE_DIM", value_dim_of(shape)},
           {"KV_HEADS", shape.kv_heads},
           {"PAGE_SIZE", shape.page_size},
           {"VECTOR", vector}},
          {{"tokens", tokens}}};
}

int vector_for(const PagedShape& shape, std::initializer_list<const Tensor*> tensors) {
  return vector_width(shape.kv_dtype, std::gcd(shape.head_dim, value_dim_of(shape)), tensors);
}

/// A call whose arguments have passed their checks.
struct Call {
  Tensor k;
  Tensor v;
  Tensor slots;
  const PagedCache& cache;

  Call(const PagedShape& shape, const AppendArgs& args)
      : k(batched(args.k, 4)),
        v(batched(args.v, 4)),
        slots(batched(args.slots, 2)),
        cache(args.cache) {
    Argument("k", k)
        .has_shape("[batch, tokens, kv_heads, head_dim] as in the plan",
                   {any_size, any_size, shape.kv_heads, shape.head_dim})
        .has_dtype({shape.kv_dtype});
    Argument("v", v)
        .has_shape("[batch, tokens, kv_heads, value_dim] as in the plan",
                   {k.size(0), k.size(1), shape.kv_heads, value_dim_of(shape)})
        .has_dtype({shape.kv_dtype});
    Argument("slots", slots)
        .has_shape("[batch, tokens]", {k.size(0), k.size(1)})
        .has_dtype({Dtype::i32, Dtype::i64});
    check_cache(shape, args.cache);
    Argument("cache.k", args.cache.k).is_writable();
    Argument("cache.v", args.cache.v).is_writable().is_apart_from("cache.k", args.cache.k);
    require_supported(slots.elements() <= max_count, "{} tokens are too many; split the call",
                      slots.elements());
  }

  [[nodiscard]] Key key(const PagedShape& shape) const {
    return make_key(shape, vector_for(shape, {&k, &v, &cache.k, &cache.v}), slots.elements());
  }
};

}  // namespace

const autotune::Operation& append_operation() {
  static const autotune::Operation operation(
      "append", embedded_files().at("kernel_templates/append/configs.yaml"), specialise,
      append_trial);
  return operation;
}

Key key_of(const PagedShape& shape, const AppendArgs& args) { return Call(shape, args).key(shape); }

std::vector<Key> append_keys(const PagedShape& shape, const Limits& limits) {
  std::ignore = class_of(shape);
  check_limits(limits);
  std::vector<Key> keys;
  for (const auto tokens : buckets_up_to({limits.max_batch, limits.max_length})) {
    for (const int vector : {vector_for(shape, {}), 1})
      keys.push_back(make_key(shape, vector, tokens));
  }
  return keys;
}

void append(PagedPlan& plan, const AppendArgs& args, Stream stream) {
  const PagedPlan::State& state = plan.state();
  const Call call(state.shape, args);
  if (call.slots.elements() == 0) return;
  const kernel::AppendParams params{.k = rows_of(call.k),
                                    .v = rows_of(call.v),
                                    .pool = pool_of(args.cache),
                                    .slots = indices_of(call.slots),
                                    .tokens = static_cast<hw::u32>(call.slots.size(1)),
                                    .faults = state.faults.get()};
  state.select(append_operation(), call.key(state.shape), args.config, stream)
      .launch(call.slots.elements(), &params, stream);
}

Choice choice_for(PagedPlan& plan, const AppendArgs& args, Stream stream) {
  const PagedPlan::State& state = plan.state();
  return state.select(append_operation(), key_of(state.shape, args), args.config, stream).choice();
}

}  // namespace nereid
