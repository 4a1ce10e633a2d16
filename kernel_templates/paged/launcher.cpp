#include <algorithm>

#include "autotune/config.hpp"

#include "kernel_templates/paged/operation.hpp"
#include "kernel_templates/paged/plan.hpp"

namespace nereid {
namespace {

using autotune::constant;
using autotune::Key;

void specialise(jit::KernelSpec& spec, const Key& key, const Config& config,
                const jit::Chip& chip) {
  const int width = constant(config, "BLOCK_WIDTH");
  const int use_tma = constant(config, "USE_TMA");
  require_power_of_two("BLOCK_WIDTH", width, 16, 64);
  require_power_of_two("num_warps", config.num_warps, 1, 16);
  require(config.num_stages >= 1 && config.num_stages <= 16, "num_stages must be from 1 to 16");
  require(use_tma == 0 || use_tma == 1, "USE_TMA must be 0 or 1");
  require_supported(use_tma == 0 || chip.has_tma(), "USE_TMA needs sm_90 or later");
  require(width / kernel::piece_tokens(key.constant("PAGE_SIZE"), width) <= 32,
          "with an odd page size, BLOCK_WIDTH can be 32 at most");
  require_supported(use_tma == 0 || key.number("STRIDED") == 0,
                    "USE_TMA needs rows that are contiguous and 16-byte aligned");
  specialise_attention(spec, key);
  spec.path = "kernel_templates/paged/decode.cuh";
  spec.shared_bytes = kernel::decode_shared_bytes(tile_shape_of(key), key.constant("GROUP"), width,
                                                  config.num_warps, config.num_stages);
}

/// The lengths are on the device, so the block table's capacity stands in for them.
Key make_key(const AttentionClass& call, int page_size, std::int64_t heads, std::int64_t keys) {
  return call.key({"PAGE_SIZE", page_size}, {{"heads", heads}, {"keys", keys}});
}

std::int64_t capacity(const PagedShape& shape, const PagedArgs& args) {
  return std::min(args.block_table.size(1) * shape.page_size, max_count);
}

Key make_key(const AttentionClass& call, const PagedShape& shape, const PagedArgs& args) {
  return make_key(call, shape.page_size, args.q.size(0) * shape.kv_heads, capacity(shape, args));
}

AttentionClass checked_class(const PagedShape& shape, const PagedArgs& args) {
  const std::int64_t sequences = args.q.size(0);
  Argument("q", args.q)
      .has_shape("[sequences, q_heads, head_dim] as in the plan",
                 {any_size, shape.q_heads, shape.head_dim})
      .has_dtype({shape.dtype});
  check_cache(shape, args.cache);
  Argument("block_table", args.block_table)
      .has_shape("[sequences, max_pages]", {sequences, any_size})
      .has_dtype({Dtype::i32})
      .has_contiguous_rows();
  Argument("lengths", args.lengths)
      .has_shape("[sequences]", {sequences})
      .has_dtype({Dtype::i32})
      .has_contiguous_rows();
  Argument("out", args.out)
      .has_shape("[sequences, q_heads, value_dim] as in the plan",
                 {sequences, shape.q_heads, value_dim_of(shape)})
      .is_writable()
      .is_apart_from("q", args.q)
      .is_apart_from("cache.k", args.cache.k)
      .is_apart_from("cache.v", args.cache.v);
  if (args.lse) {
    Argument("lse", args.lse)
        .has_shape("[sequences, q_heads]", {sequences, shape.q_heads})
        .has_dtype({Dtype::f32})
        .is_writable();
  }
  const bool plain = has_plain_rows(args.q) && has_plain_rows(args.cache.k) &&
                     has_plain_rows(args.cache.v) && has_plain_rows(args.out);
  // The one query is the newest token, so no bound on the right can hide a key.
  const AttentionClass call{shape.dtype,    shape.kv_dtype, args.out.dtype(),    shape.q_heads,
                            shape.kv_heads, shape.head_dim, value_dim_of(shape), false,
                            !plain,         args.scale,     args.scoring};
  call.check();
  return call;
}

}  // namespace

const autotune::Operation& decode_operation() {
  static const autotune::Operation operation(
      "paged", embedded_files().at("kernel_templates/paged/configs.yaml"), specialise,
      decode_trial);
  return operation;
}

Key key_of(const PagedShape& shape, const PagedArgs& args) {
  return make_key(checked_class(shape, args), shape, args);
}

std::vector<Key> decode_keys(const PagedShape& shape, const Limits& limits) {
  const AttentionClass usual = class_of(shape);
  check_limits(limits);
  const auto pages = hw::ceil_div<std::int64_t>(limits.max_length, shape.page_size);
  std::vector<Key> reachable;
  for (const AttentionClass& variant : usual.variants()) {
    for (const auto heads : buckets_up_to({limits.max_batch, shape.kv_heads})) {
      for (const auto keys : buckets_up_to({pages, shape.page_size}))
        reachable.push_back(make_key(variant, shape.page_size, heads, keys));
    }
  }
  return reachable;
}

void paged_attention(PagedPlan& plan, const PagedArgs& args, Stream stream) {
  const PagedPlan::State& state = plan.state();
  const PagedShape& shape = state.shape;
  const AttentionClass call = checked_class(shape, args);
  const kernel::ScoreParams score = call.score_params(args.scales, args.q.size(0), 1, any_size);
  if (args.q.elements() == 0) return;
  const autotune::Selection& selection =
      state.select(decode_operation(), make_key(call, shape, args), args.config, stream);

  kernel::DecodeParams params{.k_map = {},
                              .v_map = {},
                              .pool = pool_of(args.cache),
                              .q = rows_of(args.q.unsqueeze(1)),
                              .out = rows_of(args.out.unsqueeze(1)),
                              .lse = args.lse ? rows_of(args.lse.unsqueeze(1)) : kernel::Rows{},
                              .block_table = static_cast<const int*>(args.block_table.data()),
                              .lengths = static_cast<const int*>(args.lengths.data()),
                              .table_stride = args.block_table.stride(0),
                              .sequences = static_cast<int>(args.q.size(0)),
                              .kv_heads = shape.kv_heads,
                              .max_length = static_cast<int>(capacity(shape, args)),
                              .score = score,
                              .partials = state.partials.get(),
                              .arrivals = state.arrivals.get(),
                              .faults = state.faults.get()};
  if (constant(selection.config, "USE_TMA") != 0) {
    const int piece =
        kernel::piece_tokens(shape.page_size, constant(selection.config, "BLOCK_WIDTH"));
    const jit::Box box = {1, piece, 1, kernel::line_bytes / size_of(shape.kv_dtype)};
    const jit::Device& device = *state.dispatcher.device();
    device.describe_for_tma(params.k_map, args.cache.k.transpose(1, 2), box);
    device.describe_for_tma(params.v_map, args.cache.v.transpose(1, 2), box);
  }
  selection.launch(state.dispatcher.multiprocessors(), &params, stream);
}

Choice choice_for(PagedPlan& plan, const PagedArgs& args, Stream stream) {
  const PagedPlan::State& state = plan.state();
  return state.select(decode_operation(), key_of(state.shape, args), args.config, stream).choice();
}

}  // namespace nereid
