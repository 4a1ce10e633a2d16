#include <algorithm>

#include "autotune/config.hpp"
#include "autotune/runtime_state.hpp"
#include "kernel_templates/attention/arguments.hpp"
#include "kernel_templates/flash/operation.hpp"
#include "kernel_templates/flash/params.h"

namespace nereid {
namespace {

using autotune::constant;
using autotune::Key;

void specialise(jit::KernelSpec& spec, const Key& key, const Config& config,
                const jit::Chip& chip) {
  require_supported(chip.has_wgmma(), "it needs a Hopper GPU (sm_90a)");
  const int head_dim = key.constant("HEAD_DIM");
  const int height = constant(config, "BLOCK_HEIGHT");
  const int width = constant(config, "BLOCK_WIDTH");
  const int warps = height / 16;
  require(height == 64 || height == 128 || height == 192, "BLOCK_HEIGHT must be 64, 128 or 192");
  require(width >= 16 && width <= 256 && width % 16 == 0,
          "BLOCK_WIDTH must be a multiple of 16 up to 256");
  require(config.num_stages >= 2 && config.num_stages <= 8, "num_stages must be from 2 to 8");
  require(config.num_warps == 0 || config.num_warps == warps,
          "num_warps must be BLOCK_HEIGHT / 16, or left out");
  require(config.maxnreg == 0,
          "it divides the registers among its warps itself, so maxnreg must be left out");
  const int tile_registers =
      head_dim / 2 + width / 2 + width / 4 + constant(config, "QUERY_IN_REGISTERS") * head_dim / 4;
  require(tile_registers <= (height == 192 ? 136 : 208),
          "its accumulators alone need {} registers per thread; use a smaller tile",
          tile_registers);

  const auto shared_bytes = [&](int query_stages) -> std::size_t {
    return kernel::flash_shared_bytes(head_dim, height, width, config.num_stages, query_stages);
  };
  const int query_stages = shared_bytes(2) <= chip.shared_bytes ? 2 : 1;
  spec.path = "kernel_templates/flash/hopper.cuh";
  spec.constants["NUM_WARPS"] = warps;
  spec.constants["QUERY_STAGES"] = query_stages;
  spec.threads = 32 * (warps + 4);
  spec.shared_bytes = shared_bytes(query_stages);
  spec.starts_early = true;
}

Key make_key(const FlashShape& shape, std::int64_t rows, std::int64_t queries, std::int64_t keys) {
  return {{{"DTYPE", shape.dtype},
           {"HEAD_DIM", shape.head_dim},
           {"GROUP", shape.q_heads / shape.kv_heads},
           {"CAUSAL", shape.causal ? 1 : 0}},
          {{"rows", rows}, {"queries", queries}, {"keys", keys}}};
}

void check(const FlashArgs& args) {
  constexpr std::string_view query_axes = "[batch, queries, q_heads, head_dim]";
  constexpr std::string_view key_axes = "[batch, keys, kv_heads, head_dim]";
  const Tensor& q = args.q;
  const Tensor& k = args.k;
  Argument("q", q).has_shape(query_axes, {any_size, any_size, any_size, any_size});
  Argument("k", k)
      .has_shape(key_axes, {q.size(0), any_size, any_size, q.size(3)})
      .has_dtype({q.dtype()});
  check_attention_shape(q.dtype(), q.size(2), k.size(2), q.size(3));
  Argument("q", q).is_aligned();
  Argument("k", k).is_aligned();
  Argument("v", args.v)
      .has_shape(key_axes, {k.size(0), k.size(1), k.size(2), k.size(3)})
      .has_dtype({q.dtype()})
      .is_aligned();
  Argument("out", args.out)
      .has_shape(query_axes, {q.size(0), q.size(1), q.size(2), q.size(3)})
      .has_dtype({q.dtype()})
      .is_aligned()
      .is_writable()
      .is_apart_from("k", k)
      .is_apart_from("v", args.v);
  if (args.lse) {
    Argument("lse", args.lse)
        .has_shape("[batch, q_heads, queries]", {q.size(0), q.size(2), q.size(1)})
        .has_dtype({Dtype::f32})
        .is_writable();
  }
}

/// How many packs of heads run together. Causal tiles must be mixed over many heads to balance,
/// but their keys and values should stay in L2.
std::int64_t packs_per_section(const FlashArgs& args, std::int64_t packs_per_kv_head) {
  constexpr std::int64_t l2_budget = std::int64_t{16} << 20;
  if (!args.causal) return packs_per_kv_head;
  const std::int64_t kv_heads = args.k.size(0) * args.k.size(2);
  const std::int64_t head_bytes = 2 * args.k.size(1) * args.k.size(3) * size_of(args.k.dtype());
  const std::int64_t sections = hw::ceil_div(
      kv_heads, std::max<std::int64_t>(l2_budget / std::max<std::int64_t>(head_bytes, 1), 1));
  return hw::ceil_div(kv_heads, sections) * packs_per_kv_head;
}

}  // namespace

const autotune::Operation& flash_operation() {
  static const autotune::Operation operation(
      "flash", embedded_files().at("kernel_templates/flash/configs.yaml"), specialise, flash_trial);
  return operation;
}

Key key_of(const FlashArgs& args) {
  check(args);
  const Tensor& q = args.q;
  const FlashShape shape{q.dtype(), static_cast<int>(q.size(2)), static_cast<int>(args.k.size(2)),
                         static_cast<int>(q.size(3)), args.causal};
  return make_key(shape, q.size(0) * q.size(1) * q.size(2), q.size(1), args.k.size(1));
}

std::vector<Key> reachable_keys(const FlashShape& shape, const Limits& limits) {
  check_attention_shape(shape.dtype, shape.q_heads, shape.kv_heads, shape.head_dim);
  check_limits(limits);
  std::vector<Key> reachable;
  for (const auto queries : buckets_up_to({limits.max_length})) {
    for (const auto rows : buckets_up_to({limits.max_batch, queries, shape.q_heads})) {
      if (2 * rows <= queries * shape.q_heads) continue;
      for (const auto keys : buckets_up_to({limits.max_length})) {
        reachable.push_back(make_key(shape, rows, queries, keys));
      }
    }
  }
  return reachable;
}

void flash_attention(Runtime& runtime, const FlashArgs& args, Stream stream) {
  const Key key = key_of(args);
  const Tensor& q = args.q;
  const float scale = base_two_scale(args.scale, q.size(3));
  if (q.elements() == 0) return;
  autotune::Dispatcher& dispatcher = runtime.state().dispatcher(stream);
  const autotune::Selection& selection =
      dispatcher.select(flash_operation(), key, args.config, stream);

  const int group = static_cast<int>(q.size(2) / args.k.size(2));
  const int pack_heads = kernel::heads_per_pack(group);
  const int tile_tokens = constant(selection.config, "BLOCK_HEIGHT") / pack_heads;
  const std::int64_t packs = q.size(0) * q.size(2) / pack_heads;
  const auto tiles_per_pack = hw::ceil_div<std::int64_t>(q.size(1), tile_tokens);
  require_supported(packs * tiles_per_pack <= max_count,
                    "q of shape {} has too many tiles; split the call", q.shape());

  kernel::FlashParams params{
      .q = {},
      .k = {},
      .v = {},
      .out = rows_of(args.out),
      .lse = args.lse ? rows_of(args.lse.transpose(1, 2)) : kernel::Rows{},
      .queries = static_cast<int>(q.size(1)),
      .keys = static_cast<int>(args.k.size(1)),
      .scale = scale,
      .packs_per_sequence = static_cast<hw::u32>(q.size(2) / pack_heads),
      .packs = static_cast<hw::u32>(packs),
      .packs_per_section = static_cast<hw::u32>(packs_per_section(args, group / pack_heads)),
      .tiles_per_pack = static_cast<hw::u32>(tiles_per_pack)};
  const jit::Device& device = *dispatcher.device();
  const jit::Box key_box = {1, constant(selection.config, "BLOCK_WIDTH"), 1, kernel::slab_columns};
  device.describe_for_tma(params.q, q, {1, tile_tokens, pack_heads, kernel::slab_columns});
  // TMA cannot describe an empty tensor. With no keys all is masked, so any memory will do.
  device.describe_for_tma(params.k, params.keys == 0 ? q : args.k, key_box);
  device.describe_for_tma(params.v, params.keys == 0 ? q : args.v, key_box);
  selection.launch(std::min<std::int64_t>(packs * tiles_per_pack, dispatcher.multiprocessors()),
                   &params, stream);
}

Choice choice_for(Runtime& runtime, const FlashArgs& args, Stream stream) {
  return runtime.state()
      .dispatcher(stream)
      .select(flash_operation(), key_of(args), args.config, stream)
      .choice();
}

std::size_t prepare(Runtime& runtime, const FlashShape& shape, const Limits& limits,
                    Stream stream) {
  runtime.state().dispatcher(stream).prepare(flash_operation(), reachable_keys(shape, limits));
  return 0;
}

}  // namespace nereid
