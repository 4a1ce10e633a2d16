#include <algorithm>

#include "autotune/config.hpp"
#include "kernel_templates/attention/arguments.hpp"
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
  spec.path = "kernel_templates/paged/decode.cuh";
  spec.shared_bytes = kernel::decode_shared_bytes(key.constant("HEAD_DIM"), key.constant("GROUP"),
                                                  width, config.num_warps, config.num_stages);
  spec.starts_early = true;
}

/// The lengths are on the device, so the block table's capacity stands in for them.
Key make_key(const PagedShape& shape, std::int64_t heads, std::int64_t keys) {
  return {{{"DTYPE", shape.dtype},
           {"HEAD_DIM", shape.head_dim},
           {"GROUP", shape.q_heads / shape.kv_heads},
           {"PAGE_SIZE", shape.page_size}},
          {{"heads", heads}, {"keys", keys}}};
}

std::int64_t capacity(const PagedShape& shape, const PagedArgs& args) {
  return std::min(args.block_table.size(1) * shape.page_size, max_count);
}

void check(const PagedShape& shape, const PagedArgs& args) {
  constexpr std::string_view axes = "[sequences, q_heads, head_dim] as in the plan";
  const std::int64_t sequences = args.q.size(0);
  Argument("q", args.q)
      .has_shape(axes, {any_size, shape.q_heads, shape.head_dim})
      .has_dtype({shape.dtype})
      .is_aligned();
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
      .has_shape(axes, {sequences, shape.q_heads, shape.head_dim})
      .has_dtype({shape.dtype})
      .is_aligned()
      .is_writable()
      .is_apart_from("cache.k", args.cache.k)
      .is_apart_from("cache.v", args.cache.v);
  if (args.lse) {
    Argument("lse", args.lse)
        .has_shape("[sequences, q_heads]", {sequences, shape.q_heads})
        .has_dtype({Dtype::f32})
        .is_writable();
  }
}

}  // namespace

const autotune::Operation& decode_operation() {
  static const autotune::Operation operation(
      "paged", embedded_files().at("kernel_templates/paged/decode.yaml"), specialise, decode_trial);
  return operation;
}

Key key_of(const PagedShape& shape, const PagedArgs& args) {
  check(shape, args);
  return make_key(shape, args.q.size(0) * shape.kv_heads, capacity(shape, args));
}

std::vector<Key> decode_keys(const PagedShape& shape, const Limits& limits) {
  check_shape(shape);
  check_limits(limits);
  const auto pages = hw::ceil_div<std::int64_t>(limits.max_length, shape.page_size);
  std::vector<Key> reachable;
  for (const auto heads : buckets_up_to({limits.max_batch, shape.kv_heads})) {
    for (const auto keys : buckets_up_to({pages, shape.page_size}))
      reachable.push_back(make_key(shape, heads, keys));
  }
  return reachable;
}

void paged_attention(PagedPlan& plan, const PagedArgs& args, Stream stream) {
  const PagedPlan::State& state = plan.state();
  const PagedShape& shape = state.shape;
  const Key key = key_of(shape, args);
  const float scale = base_two_scale(args.scale, shape.head_dim);
  if (args.q.elements() == 0) return;
  const autotune::Selection& selection = state.select(decode_operation(), key, args.config, stream);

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
                              .scale = scale,
                              .partials = state.partials.get(),
                              .arrivals = state.arrivals.get(),
                              .faults = state.faults.get()};
  if (constant(selection.config, "USE_TMA") != 0) {
    const int piece =
        kernel::piece_tokens(shape.page_size, constant(selection.config, "BLOCK_WIDTH"));
    const jit::Device& device = *state.dispatcher.device();
    device.describe_for_tma(params.k_map, args.cache.k.transpose(1, 2),
                            {1, piece, 1, kernel::slab_columns});
    device.describe_for_tma(params.v_map, args.cache.v.transpose(1, 2),
                            {1, piece, 1, kernel::slab_columns});
  }
  selection.launch(state.dispatcher.multiprocessors(), &params, stream);
}

Choice choice_for(PagedPlan& plan, const PagedArgs& args, Stream stream) {
  const PagedPlan::State& state = plan.state();
  return state.select(decode_operation(), key_of(state.shape, args), args.config, stream).choice();
}

}  // namespace nereid
