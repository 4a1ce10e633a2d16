#include <algorithm>

#include "operations/arguments.hpp"
#include "operations/attention/tensor_maps.hpp"
#include "operations/linear/format.hpp"
#include "operations/linear/operation.hpp"

namespace nereid {
namespace {

Key make_key(Dtype dtype, const kernel::PackedLayout& layout, std::int64_t rows) {
  return {{{"DTYPE", dtype},
           {"BITS", layout.format.bits},
           {"GROUP_SIZE", layout.format.group_size},
           {"HAS_ZEROS", layout.format.has_zeros ? 1 : 0},
           {"DEPTH", layout.depth},
           {"OUTPUTS", layout.outputs}},
          {{"rows", rows}}};
}

bool has_plain_rows(const Tensor& matrix) {
  return matrix.stride(1) == 1 && matrix.stride(0) >= 0 && row_alignment(matrix, 2) == 16;
}

void check_workspace(const LinearArgs& args) {
  const Tensor& workspace = args.workspace;
  const int depth = args.weights.format.depth;
  Argument("the workspace, which reordered weights and strided rows need,", workspace)
      .has_shape("[rows, depth]", {args.x.size(0), depth})
      .has_dtype({args.x.dtype()});
  require(has_plain_rows(workspace) && (workspace.size(0) == 1 || workspace.stride(0) == depth),
          "the workspace must be dense, and aligned to 16 bytes");
  Output("the workspace", workspace)
      .is_apart_from("x", args.x)
      .is_apart_from("out", args.out)
      .is_apart_from("bias", args.bias)
      .is_apart_from("the weights", args.weights.data);
}

kernel::PackedLayout checked_layout(const LinearArgs& args) {
  const kernel::PackedLayout layout = layout_of(args.weights);
  Argument("x", args.x)
      .has_shape("[rows, inputs]", {any_size, args.weights.format.inputs})
      .has_dtype({Dtype::f16, Dtype::bf16});
  Argument("out", args.out)
      .has_shape("[rows, outputs]", {args.x.size(0), layout.outputs})
      .has_dtype({args.x.dtype()})
      .has_contiguous_rows();
  require_supported(row_alignment(args.out, 2) >= 4, "the rows of out must be aligned to 4 bytes");
  if (args.bias) {
    Argument("bias", args.bias)
        .has_shape("[outputs]", {layout.outputs})
        .has_dtype({Dtype::f16, Dtype::bf16});
  }
  Output("out", args.out)
      .is_apart_from("x", args.x)
      .is_apart_from("bias", args.bias)
      .is_apart_from("the weights", args.weights.data);
  if (needs_workspace(args)) check_workspace(args);
  return layout;
}

void gather(Runtime& runtime, const LinearArgs& args, const kernel::PackedLayout& layout,
            Stream stream) {
  const Tensor& x = args.x;
  const void* order = static_cast<const hw::u8*>(args.weights.data.data()) + layout.order_offset();
  const kernel::GatherParams params = {
      .x = static_cast<const hw::u16*>(x.data()),
      .row_stride = x.stride(0),
      .element_stride = x.stride(1),
      .order = layout.has_order ? static_cast<const int*>(order) : nullptr,
      .gathered = static_cast<hw::u16*>(args.workspace.data()),
      .inputs = args.weights.format.inputs,
      .depth = layout.depth};
  constexpr int per_block =
      kernel::gather_threads * kernel::gather_vectors * kernel::gather_vector_size;
  const auto [gatherer, key] = input_gatherer(params.inputs, has_plain_rows(x));
  gatherer.select(runtime, key, nullptr, stream)
      .launch({x.size(0), cdiv(layout.depth, per_block)}, {by_value(params)}, stream);
}

/// Where rows are whole slabs, one box is all of a stage's.
void describe_for_tma(hw::TensorMap& map, const Selection& selection, const Tensor& x,
                      const kernel::LinearTile& tile) {
  constexpr int slab = kernel::slab_depth;
  const std::int64_t slabs = x.size(1) % slab == 0 ? x.size(1) / slab : 0;
  if (slabs == 0)
    return write_map(map, selection, x.unsqueeze(0).unsqueeze(0), {1, 1, tile.rows, slab});
  write_map(map, selection,
            {x.data(), x.dtype(), {1, slabs, x.size(0), slab}, {0, slab, x.stride(0), 1}},
            {1, tile.slices() * tile.format.depth() / slab, tile.rows, slab});
}

}  // namespace

bool needs_workspace(const LinearArgs& args) {
  return args.x.rank() == 2 && args.x.size(0) != 0 &&
         (args.weights.format.reordered != 0 || !has_plain_rows(args.x));
}

Key key_of(const LinearArgs& args) {
  return make_key(args.x.dtype(), checked_layout(args), args.x.size(0));
}

std::vector<Key> reachable_keys(const LinearShape& shape, const Limits& limits) {
  check_limits(limits);
  require(shape.dtype == Dtype::f16 || shape.dtype == Dtype::bf16,
          "quantized_linear takes f16 or bf16, not {}", shape.dtype);
  std::vector<Key> keys;
  for (const auto rows : buckets_up_to({limits.max_batch, limits.max_length}))
    keys.push_back(make_key(shape.dtype, layout_of(shape.format), rows));
  return keys;
}

void quantized_linear(Runtime& runtime, const LinearArgs& args, Stream stream) {
  const kernel::PackedLayout layout = checked_layout(args);
  const std::int64_t rows = args.x.size(0);
  if (rows == 0) return;
  const Selection& selection =
      linear_kernel().select(runtime, make_key(args.x.dtype(), layout, rows), args.config, stream);
  const kernel::LinearTile tile = {layout.format, selection["BLOCK_M"], selection["BLOCK_N"],
                                   selection["WARP_N"], selection.config().num_warps};
  const bool gathers = needs_workspace(args);
  if (gathers) gather(runtime, args, layout, stream);

  const Tensor& x = gathers ? args.workspace : args.x;
  const PackedFormat& format = args.weights.format;
  const int splits = std::min(selection["SPLITS"], selection.largest_cluster());
  kernel::LinearParams params = {
      .x_map = {},
      .weights = static_cast<const hw::u8*>(args.weights.data.data()),
      .strip_bytes = layout.strip_bytes(),
      .x = x.data(),
      .x_stride = x.stride(0),
      .out = args.out.data(),
      .out_stride = args.out.stride(0),
      .bias = static_cast<const hw::u16*>(args.bias.data()),
      .bias_stride = args.bias ? args.bias.stride(0) : 0,
      .weight_reuse = rows > tile.rows ? hw::Reuse::likely : hw::Reuse::none,
      .rows = static_cast<int>(rows),
      .depth = layout.depth,
      .strips = layout.strips(),
      .splits = splits,
      .split_chunks = layout.chunks() / splits,
      .longer_splits = layout.chunks() % splits,
      .zero_offset = format.zero_offset + std::max(format.common_zero, 0),
      .bias_is_f16 = args.bias.dtype() == Dtype::f16};
  if (selection.constants().find("USE_TMA")->second != Constant{0})
    describe_for_tma(params.x_map, selection, x, tile);
  selection.launch({1, cdiv(layout.outputs, tile.columns), cdiv(rows, tile.rows)},
                   {by_value(params)}, stream, splits);
}

Choice choice_for(Runtime& runtime, const LinearArgs& args, Stream stream) {
  return linear_kernel().select(runtime, key_of(args), args.config, stream).choice();
}

std::size_t prepare(Runtime& runtime, const LinearShape& shape, const Limits& limits,
                    Stream stream) {
  linear_kernel().prepare(runtime, reachable_keys(shape, limits), stream);
  for (const Untuned& each : untuned_kernels_of(shape)) each.load(runtime, stream);
  return 0;
}

}  // namespace nereid
