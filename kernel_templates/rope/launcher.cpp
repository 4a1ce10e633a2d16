#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "autotune/config.hpp"
#include "autotune/runtime_state.hpp"
#include "kernel_templates/arguments.hpp"
#include "kernel_templates/rope/operation.hpp"
#include "kernel_templates/rope/params.h"

namespace nereid {
namespace {

using autotune::constant;
using autotune::Key;
using Params = kernel::RopeParams<kernel::max_rope_pairs>;

void specialise(jit::KernelSpec& spec, const Key& key, const Config& config,
                const jit::Chip& /*chip*/) {
  require_power_of_two("BLOCK_HEIGHT", constant(config, "BLOCK_HEIGHT"), 1, 1024);
  require_power_of_two("BLOCK_WIDTH", constant(config, "BLOCK_WIDTH"), 1, 1024);
  require_power_of_two("num_warps", config.num_warps, 1, 32);
  require(config.num_stages <= 1, "it has no pipeline, so num_stages can only be 1");
  spec.path = "kernel_templates/rope/rope.cuh";
  spec.constants["VECTOR"] = std::min(key.constant("VECTOR"), constant(config, "BLOCK_WIDTH"));
  spec.starts_early = true;
}

void check_shape(const RopeShape& shape) {
  require(shape.dtype == Dtype::f16 || shape.dtype == Dtype::bf16 || shape.dtype == Dtype::f32,
          "rotary takes f16, bf16 or f32, not {}", shape.dtype);
  require(
      shape.head_dim > 0 && shape.head_dim % 2 == 0 && shape.head_dim <= 2 * kernel::max_rope_pairs,
      "rotary takes an even head dim up to {}, not {}", 2 * kernel::max_rope_pairs, shape.head_dim);
  require(shape.q_heads >= 0 && shape.k_heads >= 0 && shape.q_heads <= max_count - shape.k_heads,
          "rotary cannot take {} and {} heads", shape.q_heads, shape.k_heads);
}

Key make_key(const RopeShape& shape, int vector, std::int64_t rows) {
  return {{{"DTYPE", shape.dtype},
           {"HEAD_DIM", shape.head_dim},
           {"Q_HEADS", shape.q_heads},
           {"K_HEADS", shape.k_heads},
           {"VECTOR", vector}},
          {{"rows", rows}}};
}

/// A call whose arguments have passed their checks.
struct Call {
  Tensor q;
  Tensor k;
  Tensor positions;
  RopeShape shape;

  explicit Call(const RopeArgs& args)
      : q(batched(args.q, 4)), k(batched(args.k, 4)), positions(batched(args.positions, 2)) {
    constexpr std::string_view axes = "[batch, tokens, heads, head_dim]";
    Argument("q", q)
        .has_shape(axes, {any_size, any_size, any_size, any_size})
        .has_contiguous_rows()
        .is_writable();
    if (k) {
      Argument("k", k)
          .has_shape(axes, {q.size(0), q.size(1), any_size, q.size(3)})
          .has_dtype({q.dtype()})
          .has_contiguous_rows()
          .is_writable()
          .is_apart_from("q", q);
    }
    Argument("positions", positions)
        .has_shape("[batch or 1, tokens]", {positions.size(0) == 1 ? 1 : q.size(0), q.size(1)})
        .has_dtype({Dtype::i32, Dtype::i64});
    require(args.base >= 1 && std::isfinite(args.base),
            "base must be finite and at least 1, but is {}", args.base);
    shape = {q.dtype(), static_cast<int>(q.size(2)), static_cast<int>(k.size(2)),
             static_cast<int>(q.size(3))};
    check_shape(shape);
  }

  [[nodiscard]] std::int64_t tokens() const { return q.size(0) * q.size(1); }
  [[nodiscard]] int heads() const { return shape.q_heads + shape.k_heads; }
  [[nodiscard]] Key key() const {
    return make_key(shape, vector_width(shape.dtype, shape.head_dim / 2, {&q, &k}),
                    tokens() * heads());
  }
};

/// A model has one base or two, so each thread keeps the last few tables.
void write_frequencies(Params& params, double base, int pairs) {
  struct Table {
    double base;
    int pairs;
    std::array<hw::u64, kernel::max_rope_pairs> turns;
  };
  thread_local std::array<Table, 4> recent{};
  thread_local std::size_t oldest = 0;
  auto* table = std::ranges::find_if(
      recent, [&](const Table& known) { return known.base == base && known.pairs == pairs; });
  if (table == recent.end()) {
    table = &recent[oldest++ % recent.size()];
    *table = {base, pairs, {}};
    for (int pair = 0; pair < pairs; ++pair) {
      // Position 2^31 needs the frequency to more bits than a double has.
      const long double radians =
          std::pow(static_cast<long double>(base), -static_cast<long double>(pair) / pairs);
      table->turns[pair] =
          static_cast<hw::u64>(radians * std::numbers::inv_pi_v<long double> * 0x1p63L);
    }
  }
  std::copy_n(table->turns.begin(), pairs, params.turns_per_position);
}

}  // namespace

const autotune::Operation& rope_operation() {
  static const autotune::Operation operation(
      "rope", embedded_files().at("kernel_templates/rope/configs.yaml"), specialise, rope_trial);
  return operation;
}

Key key_of(const RopeArgs& args) { return Call(args).key(); }

std::vector<Key> reachable_keys(const RopeShape& shape, const Limits& limits) {
  check_shape(shape);
  check_limits(limits);
  std::vector<Key> keys;
  for (const auto rows :
       buckets_up_to({limits.max_batch, limits.max_length, shape.q_heads + shape.k_heads})) {
    for (const int vector : {vector_width(shape.dtype, shape.head_dim / 2, {}), 1}) {
      keys.push_back(make_key(shape, vector, rows));
    }
  }
  return keys;
}

void rope(Runtime& runtime, const RopeArgs& args, Stream stream) {
  const Call call(args);
  if (call.tokens() * call.heads() == 0) return;
  const autotune::Selection& selection =
      runtime.state().dispatcher(stream).select(rope_operation(), call.key(), args.config, stream);

  const int pairs = call.shape.head_dim / 2;
  const std::int64_t blocks =
      call.tokens() * hw::ceil_div(call.heads(), constant(selection.config, "BLOCK_HEIGHT")) *
      hw::ceil_div(pairs, constant(selection.config, "BLOCK_WIDTH"));
  require_supported(blocks <= max_count, "{} tokens need too many blocks; split the call",
                    call.tokens());
  Params params;
  params.q = rows_of(call.q);
  params.k = rows_of(call.k);
  params.positions = indices_of(call.positions);
  params.tokens = call.q.size(1);
  write_frequencies(params, args.base, pairs);
  selection.launch(blocks, &params, stream);
}

Choice choice_for(Runtime& runtime, const RopeArgs& args, Stream stream) {
  return runtime.state()
      .dispatcher(stream)
      .select(rope_operation(), key_of(args), args.config, stream)
      .choice();
}

std::size_t prepare(Runtime& runtime, const RopeShape& shape, const Limits& limits, Stream stream) {
  runtime.state().dispatcher(stream).prepare(rope_operation(), reachable_keys(shape, limits));
  return 0;
}

}  // namespace nereid
