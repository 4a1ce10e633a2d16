#include "bindings/c/arguments.hpp"

#include <algorithm>

namespace nereid::c {
namespace {

Scales scales_of(const nereid_scales* scales) {
  if (scales == nullptr) return {};
  return {tensor_of("scales.q", scales->q), tensor_of("scales.k", scales->k),
          tensor_of("scales.v", scales->v)};
}

PagedCache cache_of(const nereid_paged_cache& in) {
  return {tensor_of("cache.k", in.k), tensor_of("cache.v", in.v)};
}

std::optional<RopeArgs> rotary_of(const nereid_rope_args* rotary) {
  return rotary != nullptr ? std::optional(args_of(sized("rotary", rotary))) : std::nullopt;
}

AttentionResult result_of(const nereid_attention_result& in) {
  return {tensor_of("out", in.out), tensor_of("lse", in.lse)};
}

}  // namespace

RopeArgs args_of(const nereid_rope_args& in) {
  return {.q = tensor_of("q", in.q),
          .k = tensor_of("k", in.k),
          .positions = tensor_of("positions", in.positions),
          .base = unless_zero(in.base),
          .frequencies = value_of(in.frequencies),
          .cos = tensor_of("cos", in.cos),
          .sin = tensor_of("sin", in.sin),
          .rotary_dim = in.rotary_dim,
          .pairing = pairing_of(in.interleaved),
          .sections = {std::to_array(in.sections), in.sections_interleaved},
          .inverse = in.inverse,
          .q_out = tensor_of("q_out", in.q_out),
          .k_out = tensor_of("k_out", in.k_out),
          .config = value_of(in.config)};
}

FlashArgs args_of(const nereid_flash_args& in, FunctionTensors& tensors) {
  return {.q = tensor_of("q", in.q),
          .k = tensor_of("k", in.k),
          .v = tensor_of("v", in.v),
          .out = tensor_of("out", in.out),
          .lse = tensor_of("lse", in.lse),
          .causal = in.causal,
          .scale = unless_null(in.scale),
          .scoring = scoring_of(in.scoring, tensors),
          .scales = scales_of(in.scales),
          .query_offsets = tensor_of("query_offsets", in.query_offsets),
          .key_offsets = tensor_of("key_offsets", in.key_offsets),
          .config = value_of(in.config),
          .batch_invariant = in.batch_invariant};
}

PagedArgs args_of(const nereid_paged_args& in, FunctionTensors& tensors) {
  return {.q = tensor_of("q", in.q),
          .cache = cache_of(in.cache),
          .block_table = tensor_of("block_table", in.block_table),
          .lengths = tensor_of("lengths", in.lengths),
          .out = tensor_of("out", in.out),
          .lse = tensor_of("lse", in.lse),
          .scale = unless_null(in.scale),
          .scoring = scoring_of(in.scoring, tensors),
          .scales = scales_of(in.scales),
          .query_offsets = tensor_of("query_offsets", in.query_offsets),
          .page_offsets = tensor_of("page_offsets", in.page_offsets),
          .causal = !in.non_causal,
          .tree_mask = tensor_of("tree_mask", in.tree_mask),
          .shared_prefixes = in.shared_prefixes,
          .batch_invariant = in.batch_invariant,
          .max_queries = in.max_queries,
          .config = value_of(in.config)};
}

AppendArgs args_of(const nereid_append_args& in) {
  return {.k = tensor_of("k", in.k),
          .v = tensor_of("v", in.v),
          .cache = cache_of(in.cache),
          .slots = tensor_of("slots", in.slots),
          .scales = scales_of(in.scales),
          .rotary = rotary_of(in.rotary),
          .config = value_of(in.config)};
}

StepArgs args_of(const nereid_step_args& in, FunctionTensors& tensors) {
  StepArgs args = {.attention = args_of(sized("attention", in.attention), tensors),
                   .k = tensor_of("k", in.k),
                   .v = tensor_of("v", in.v),
                   .slots = tensor_of("slots", in.slots),
                   .rotary = rotary_of(in.rotary),
                   .q_norm = tensor_of("q_norm", in.q_norm),
                   .k_norm = tensor_of("k_norm", in.k_norm)};
  if (in.norm_eps != nullptr) args.norm_eps = *in.norm_eps;
  return args;
}

MergeArgs args_of(const nereid_merge_args& in, MergeParts& parts) {
  std::ranges::transform(array("parts", in.parts, in.part_count, parts.size()), parts.begin(),
                         result_of);
  return {.parts = std::span(parts).first(in.part_count),
          .result = result_of(in.result),
          .config = value_of(in.config)};
}

}  // namespace nereid::c
