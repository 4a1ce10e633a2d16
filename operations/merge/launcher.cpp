#include <algorithm>

#include "kernel_templates/merge/params.h"
#include "operations/arguments.hpp"
#include "operations/built_in.hpp"

namespace nereid {
namespace {

void specialise(Specialisation& spec, const Meta& meta) {
  require(meta.config.num_stages <= 1, "it has no pipeline, so num_stages can only be 1");
  spec.path = "kernel_templates/merge/merge.cuh";
}

Key make_key(const MergeShape& shape, int vector, std::int64_t rows) {
  for (const Dtype dtype : {shape.dtype, shape.result_dtype}) {
    require(dtype == Dtype::f16 || dtype == Dtype::bf16 || dtype == Dtype::f32,
            "merge takes f16, bf16 or f32, not {}", dtype);
  }
  return {{{"DTYPE", shape.dtype},
           {"OUT_DTYPE", shape.result_dtype},
           {"DIM", shape.dim},
           {"VECTOR", vector}},
          {{"rows", rows}}};
}

/// The wider dtype moves 16 bytes at a time.
int vector_for(const MergeShape& shape, std::initializer_list<const Tensor*> tensors) {
  return vector_width(
      size_of(shape.dtype) > size_of(shape.result_dtype) ? shape.dtype : shape.result_dtype,
      shape.dim, tensors);
}

void check_like(const Tensor& first, const AttentionResult& each, bool is_result) {
  const Argument out(is_result ? "result.out" : "each part's out", each.out);
  const Argument lse(is_result ? "result.lse" : "each part's lse", each.lse);
  const bool has_lse = each.lse || !is_result;
  if (first.rank() == 3) {
    out.has_shape("[queries, heads, dim]", {first.size(0), first.size(1), first.size(2)});
    if (has_lse) lse.has_shape("[queries, heads]", {first.size(0), first.size(1)});
  } else {
    out.has_shape("[batch, queries, heads, dim]",
                  {first.size(0), first.size(1), first.size(2), first.size(3)});
    if (has_lse)
      lse.has_shape("[batch, heads, queries]", {first.size(0), first.size(2), first.size(1)});
  }
  if (has_lse) lse.has_dtype({Dtype::f32});
  if (!is_result) out.has_dtype({first.dtype()});
}

std::int64_t rows_in(const Tensor& out) {
  return out.elements() / std::max<std::int64_t>(out.shape().back(), 1);
}

}  // namespace

const JitKernel& merge_kernel() {
  static const auto& made = built_in<kernel::MergeParams>(
      {.name = "merge", .heuristics = specialise, .trial = merge_trial});
  return made;
}

Key key_of(const MergeArgs& args) {
  require(!args.parts.empty() && args.parts.size() <= kernel::max_merged_parts,
          "merge takes 1 to {} parts, not {}; merge more in several calls",
          kernel::max_merged_parts, args.parts.size());
  const Tensor& first = args.parts[0].out;
  for (const AttentionResult& part : args.parts) check_like(first, part, false);
  check_like(first, args.result, true);
  const Output out("result.out", args.result.out);
  const Output lse("result.lse", args.result.lse);
  lse.is_apart_from("result.out", args.result.out);
  for (const AttentionResult& part : args.parts) {
    out.is_or_is_apart_from("a part's out", part.out).is_apart_from("a part's lse", part.lse);
    lse.is_or_is_apart_from("a part's lse", part.lse).is_apart_from("a part's out", part.out);
  }
  require_supported(rows_in(first) <= max_count, "shape {} has too many rows; split the call",
                    first.shape());

  const MergeShape shape{first.dtype(), args.result.out.dtype(),
                         static_cast<int>(first.shape().back())};
  int vector = vector_for(shape, {&args.result.out});
  for (const AttentionResult& part : args.parts)
    vector = std::min(vector, vector_for(shape, {&part.out}));
  return make_key(shape, vector, rows_in(first));
}

std::vector<Key> reachable_keys(const MergeShape& shape, const Limits& limits) {
  check_limits(limits);
  require(shape.dim > 0, "dim must be positive, but is {}", shape.dim);
  std::vector<Key> keys;
  for (const auto rows : buckets_up_to({max_count})) {
    for (const int vector : {vector_for(shape, {}), 1})
      keys.push_back(make_key(shape, vector, rows));
  }
  return keys;
}

void merge(Runtime& runtime, const MergeArgs& args, Stream stream) {
  const Key key = key_of(args);
  const Tensor out = batched(args.result.out, 4);
  if (out.elements() == 0) return;
  const Selection& selection = merge_kernel().select(runtime, key, args.config, stream);

  const auto describe = [](const AttentionResult& part) {
    return kernel::MergedPart{rows_of(batched(part.out, 4)), lse_rows(part.lse)};
  };
  kernel::MergeParams params;  // An initialiser would first clear all parts, which is slow.
  params.result = describe(args.result);
  params.rows = static_cast<hw::u32>(rows_in(out));
  params.tokens = static_cast<hw::u32>(out.size(1));
  params.heads = static_cast<hw::u32>(out.size(2));
  params.count = static_cast<int>(args.parts.size());
  std::ranges::transform(args.parts, params.parts, describe);
  const int rows_per_block =
      32 * selection.config().num_warps /
      kernel::lanes_per_merged_row(static_cast<int>(out.size(3)), key.constant("VECTOR"));
  selection.launch({cdiv(params.rows, rows_per_block)}, {by_value(params)}, stream);
}

Choice choice_for(Runtime& runtime, const MergeArgs& args, Stream stream) {
  return merge_kernel().select(runtime, key_of(args), args.config, stream).choice();
}

std::size_t prepare(Runtime& runtime, const MergeShape& shape, const Limits& limits,
                    Stream stream) {
  merge_kernel().prepare(runtime, reachable_keys(shape, limits), stream);
  return 0;
}

}  // namespace nereid
