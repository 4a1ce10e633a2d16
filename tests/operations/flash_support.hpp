// Causal calls on random tensors, with heads of 64.
#pragma once

#include <vector>

#include "operations/attention/shape_class.hpp"
#include "tests/operations/attention_support.hpp"

namespace nereid::test {

inline FlashArgs random_call(Workspace& workspace, int batch, int queries, int keys,
                             int q_heads = 4, int kv_heads = 2, Dtype dtype = Dtype::bf16) {
  return {.q = workspace.normal(dtype, {batch, queries, q_heads, 64}),
          .k = workspace.normal(dtype, {batch, keys, kv_heads, 64}),
          .v = workspace.normal(dtype, {batch, keys, kv_heads, 64}),
          .out = workspace.poisoned(usual_out_dtype(dtype), {batch, queries, q_heads, 64}),
          .lse = workspace.poisoned(Dtype::f32, {batch, q_heads, queries}),
          .causal = true};
}

inline FlashArgs packed_call(Workspace& workspace, const std::vector<double>& query_starts,
                             const std::vector<double>& key_starts, int queries, int keys) {
  FlashArgs args = random_call(workspace, 1, queries, keys);
  for (Tensor* tensor : {&args.q, &args.k, &args.v, &args.out}) *tensor = tensor->select(0, 0);
  args.lse = {};
  args.query_offsets = workspace.filled(Dtype::i32, {std::ssize(query_starts)}, query_starts);
  args.key_offsets = workspace.filled(Dtype::i32, {std::ssize(key_starts)}, key_starts);
  return args;
}

}  // namespace nereid::test
