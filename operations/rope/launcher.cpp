#include <algorithm>

#include "operations/arguments.hpp"
#include "operations/built_in.hpp"
#include "operations/rope/call.hpp"

namespace nereid {
namespace {

void specialise(Specialisation& spec, const Meta& meta) {
  const Config& config = meta.config;
  const int width = config["BLOCK_WIDTH"];
  require_power_of_two("BLOCK_HEIGHT", config["BLOCK_HEIGHT"], 1, 1024);
  require_power_of_two("BLOCK_WIDTH", width, 1, 1024);
  require_power_of_two("num_warps", config.num_warps, 1, 32);
  require(config["PREFETCH_BLOCKS"] >= 0, "PREFETCH_BLOCKS cannot be negative");
  require(config.num_stages <= 1, "it has no pipeline, so num_stages can only be 1");
  spec.path = "kernel_templates/rope/rope.cuh";
  spec.constants["VECTOR"] = std::min(meta.key.constant("VECTOR"), width);
  spec.shared_bytes =
      kernel::shared_bytes_per_pair * std::min(width, meta.key.constant("ROTARY_DIM") / 2);
}

Key make_key(const RopeShape& shape, int vector, std::int64_t rows) {
  return rotary_key(shape, {{"VECTOR", vector}}, {"rows", rows});
}

Key key_of(const RopeCall& call) {
  const int widest = widest_vector(call.shape);
  const bool aligned =
      allow_vectors(widest, {&call.q, &call.k}) &&
      (!call.shape.out_of_place || allow_vectors(widest, {&call.q_out, &call.k_out}));
  return make_key(call.shape, aligned ? widest : 1, call.tokens() * call.heads());
}

}  // namespace

const JitKernel& rope_kernel() {
  static const auto& made = built_in<kernel::RopeParams<kernel::max_rope_pairs>>(
      {.name = "rope", .heuristics = specialise, .trial = rope_trial});
  return made;
}

Key key_of(const RopeArgs& args) { return key_of(RopeCall(args)); }

Key rotary_key(const RopeShape& shape, Key::List own, KernelConstant size) {
  Key key({{"DTYPE", shape.dtype},
           {"HEAD_DIM", shape.head_dim},
           {"ROTARY_DIM", shape.rotary_dim},
           {"Q_HEADS", shape.q_heads},
           {"K_HEADS", shape.k_heads},
           {"INTERLEAVED", shape.pairing == Pairing::interleaved ? 1 : 0},
           {"POSITION_AXES", shape.position_axes},
           {"TABLES", shape.table_dtype ? 1 : 0},
           {"TABLE_DTYPE", shape.table_dtype.value_or(Dtype::f32)},
           {"OUT_OF_PLACE", shape.out_of_place ? 1 : 0}},
          {size});
  key.add_constants(own);
  return key;
}

RopeShape rope_shape_of(const Key& key) {
  return {.dtype = key.dtype("DTYPE"),
          .q_heads = key.constant("Q_HEADS"),
          .k_heads = key.constant("K_HEADS"),
          .head_dim = key.constant("HEAD_DIM"),
          .rotary_dim = key.constant("ROTARY_DIM"),
          .pairing = key.number("INTERLEAVED") != 0 ? Pairing::interleaved : Pairing::half_split,
          .position_axes = key.constant("POSITION_AXES"),
          .table_dtype =
              key.number("TABLES") != 0 ? std::optional(key.dtype("TABLE_DTYPE")) : std::nullopt,
          .out_of_place = key.number("OUT_OF_PLACE") != 0};
}

std::vector<Key> reachable_keys(const RopeShape& shape, const Limits& limits) {
  const RopeShape whole = checked(shape);
  check_limits(limits);
  const int heads = whole.q_heads + whole.k_heads;
  std::vector<Key> keys;
  for (const auto rows : buckets_up_to({limits.max_batch, limits.max_length, heads})) {
    if (heads == 0 || rows < heads) continue;
    for (const int vector : {widest_vector(whole), 1})
      keys.push_back(make_key(whole, vector, rows));
  }
  return keys;
}

void rope(Runtime& runtime, const RopeArgs& args, Stream stream) {
  const RopeCall call(args);
  if (call.tokens() == 0 || call.heads() == 0) return;
  kernel::RopeParams<kernel::max_rope_pairs> params;
  params.q = rows_of(call.q);
  params.k = rows_of(call.k);
  params.q_out = rows_of(call.q_out);
  params.k_out = rows_of(call.k_out);
  describe_angles(params.angles, args, call);  // Before `select`, whose tuning makes other calls.

  const Selection& selection = rope_kernel().select(runtime, key_of(call), args.config, stream);
  const std::int64_t blocks = call.q.size(1) *
                              hw::ceil_div(call.heads(), selection["BLOCK_HEIGHT"]) *
                              hw::ceil_div(call.shape.rotary_dim / 2, selection["BLOCK_WIDTH"]);
  require_supported(blocks <= max_count, "{} tokens need too many blocks; split the call",
                    call.q.size(1));
  constexpr std::int64_t tallest_grid = 65535;
  for (std::int64_t first = 0; first < call.q.size(0); first += tallest_grid) {
    params.first_batch = first;
    selection.launch({blocks, std::min(call.q.size(0) - first, tallest_grid)}, {by_value(params)},
                     stream);
  }
}

Choice choice_for(Runtime& runtime, const RopeArgs& args, Stream stream) {
  const RopeCall call(args);
  require(call.heads() != 0, "q and k have no heads, so no kernel runs");
  return rope_kernel().select(runtime, key_of(call), args.config, stream).choice();
}

std::size_t prepare(Runtime& runtime, const RopeShape& shape, const Limits& limits, Stream stream) {
  rope_kernel().prepare(runtime, reachable_keys(shape, limits), stream);
  return 0;
}

}  // namespace nereid
