#include "bindings/c/convert.hpp"

#include <algorithm>

#include "kernel_templates/attention/core/params.h"

namespace nereid::c {
namespace {

static_assert(NEREID_MAX_RANK == Tensor::max_rank);
static_assert(std::tuple_size_v<FunctionTensors> == kernel::max_function_tensors);

/// In the order of C's numbers, which start at 1.
constexpr std::array dtypes = {Dtype::f16, Dtype::bf16, Dtype::f32, Dtype::i32,
                               Dtype::i64, Dtype::e4m3, Dtype::i8,  Dtype::boolean};

}  // namespace

Dtype dtype_of(std::string_view name, nereid_dtype dtype) {
  require(dtype >= 1 && dtype <= std::ssize(dtypes),
          "{} needs a nereid_dtype, such as NEREID_BF16, but has {}", name, dtype);
  return dtypes[dtype - 1];
}

Tensor tensor_of(std::string_view name, const nereid_tensor& tensor) {
  if (tensor.rank == 0 && tensor.data == nullptr) return {};
  require(tensor.rank >= 1 && tensor.rank <= NEREID_MAX_RANK,
          "the rank of {} must be from 1 to {}, but is {}", name, Tensor::max_rank, tensor.rank);
  const std::size_t rank = tensor.rank;
  return {tensor.data, dtype_of(name, tensor.dtype), std::span(tensor.shape, rank),
          std::span(tensor.strides, tensor.strides != nullptr ? rank : 0)};
}

nereid_tensor view_of(const Tensor& dense) {
  nereid_tensor view{};
  view.data = dense.data();
  view.dtype = std::ranges::find(dtypes, dense.dtype()) - dtypes.begin() + 1;
  view.rank = dense.rank();
  std::ranges::copy(dense.shape(), view.shape);
  return view;
}

Limits limits_of(const nereid_limits* limits) {
  constexpr Limits usual;
  if (limits == nullptr) return usual;
  const nereid_limits& in = sized("limits", limits);
  return {or_default(in.max_batch, usual.max_batch), or_default(in.max_length, usual.max_length)};
}

Scoring scoring_of(const nereid_scoring* scoring, FunctionTensors& tensors) {
  if (scoring == nullptr) return {};
  const nereid_scoring& in = sized("scoring", scoring);
  const auto views =
      array("function_tensors", in.function_tensors, in.function_tensor_count, tensors.size());
  std::ranges::transform(views, tensors.begin(), [](const nereid_tensor& view) {
    return tensor_of("each of function_tensors", view);
  });
  return {.soft_cap = in.soft_cap,
          .alibi_slopes = tensor_of("alibi_slopes", in.alibi_slopes),
          .bias = tensor_of("bias", in.bias),
          .function = value_of(in.function),
          .function_tensors = std::span(tensors).first(views.size()),
          .mask = tensor_of("mask", in.mask),
          .window = in.window != nullptr ? Window{in.window->left, in.window->right} : Window{},
          .sinks = tensor_of("sinks", in.sinks)};
}

RopeShape shape_of(const nereid_rope_shape& shape) {
  return {.dtype = dtype_of("the shape", shape.dtype),
          .q_heads = shape.q_heads,
          .k_heads = shape.k_heads,
          .head_dim = shape.head_dim,
          .rotary_dim = shape.rotary_dim,
          .pairing = pairing_of(shape.interleaved),
          .position_axes = or_default(shape.position_axes, RopeShape{}.position_axes),
          .table_dtype = shape.table_dtype != 0
                             ? std::optional(dtype_of("table_dtype", shape.table_dtype))
                             : std::nullopt,
          .out_of_place = shape.out_of_place};
}

PagedShape shape_of(const nereid_paged_shape& shape, FunctionTensors& tensors) {
  return {.dtype = dtype_of("the shape", shape.dtype),
          .q_heads = shape.q_heads,
          .kv_heads = shape.kv_heads,
          .head_dim = shape.head_dim,
          .page_size = or_default(shape.page_size, PagedShape{}.page_size),
          .kv_dtype = dtype_of("kv_dtype", or_default(shape.kv_dtype, shape.dtype)),
          .value_dim = shape.value_dim,
          .shared_prefixes = shape.shared_prefixes,
          .scale = unless_null(shape.scale),
          .ragged = shape.ragged,
          .causal = !shape.non_causal,
          .tree_mask = shape.tree_mask,
          .batch_invariant = shape.batch_invariant,
          .scoring = scoring_of(shape.scoring, tensors),
          .strided = shape.strided};
}

}  // namespace nereid::c
