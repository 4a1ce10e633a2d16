#include "tools/bench/features/features.hpp"

#include <algorithm>
#include <random>

namespace nereid::features {
namespace {

constexpr int q_heads = 32;
constexpr int kv_heads = 8;
constexpr int head_dim = 128;
constexpr int page_size = 16;
constexpr std::array byte_caches = {std::pair{"e4m3 cache", Dtype::e4m3},
                                    std::pair{"int8 cache", Dtype::i8}};

std::vector<double> count(int values, int step = 1) {
  std::vector<double> result(values);
  for (int index = 0; index < values; ++index) result[index] = index * step;
  return result;
}

int pages_for(int tokens) { return (tokens + page_size - 1) / page_size; }

}  // namespace

std::vector<Call> Features::prefill(Size size) {
  const auto rows = [&](int heads, Dtype dtype = Dtype::bf16) {
    return normal({size.batch, size.length, heads, head_dim}, dtype);
  };
  const nereid_tensor q = rows(q_heads);
  const nereid_tensor k = rows(kv_heads);
  const nereid_tensor v = rows(kv_heads);
  const nereid_tensor out = rows(q_heads);

  std::vector<Call> calls;
  const auto add = [&](const std::string& feature, nereid_flash_args args) {
    if (args.q.rank == 0) std::tie(args.q, args.k, args.v) = std::tie(q, k, v);
    args.out = out;
    args.causal = true;
    calls.push_back(both<c::FunctionTensors>(feature, flash_attention, *runtime_.value,
                                             nereid_flash_attention, &runtime_, args));
  };
  for (const auto& [name, scoring] : scorings(size.length, size.length))
    add(name, {.scoring = scoring});
  add("with log-sum-exp", {.lse = normal({size.batch, q_heads, size.length}, Dtype::f32)});
  add("e4m3", {.q = rows(q_heads, Dtype::e4m3),
               .k = rows(kv_heads, Dtype::e4m3),
               .v = rows(kv_heads, Dtype::e4m3),
               .scales = scales()});
  return calls;
}

std::vector<Call> Features::paged(Size size, int queries) {
  const int pages_each = pages_for(size.length);
  std::vector<double> pages = count(size.batch * pages_each);
  std::ranges::shuffle(pages, std::mt19937(pages.size()));
  const int tokens = size.batch * pages_each * page_size;
  const Shape rows = {std::int64_t{size.batch} * queries, q_heads, head_dim};
  nereid_paged_args plain{.q = normal(rows),
                          .cache = cache(tokens, Dtype::bf16),
                          .block_table = integers({size.batch, pages_each}, pages),
                          .lengths = integers({size.batch}, {static_cast<double>(size.length)}),
                          .out = normal(rows)};
  if (queries > 1) plain.query_offsets = integers({size.batch + 1}, count(size.batch + 1, queries));

  std::vector<Call> calls;
  const auto add = [&](const std::string& feature, const auto& change) {
    nereid_paged_args args = plain;
    change(args);
    nereid_paged_plan* own = plan(c::dtype_of("the cache", args.cache.k.dtype));
    calls.push_back(both<c::FunctionTensors>(feature, paged_attention, own->value,
                                             nereid_paged_attention, own, args));
  };
  for (const auto& each : scorings(queries, size.length))
    add(each.first, [&](auto& args) { args.scoring = each.second; });
  add("batch-invariant", [](auto& args) { args.batch_invariant = true; });
  for (const auto& each : byte_caches) {
    add(each.first, [&](auto& args) {
      args.cache = cache(tokens, each.second);
      args.scales = scales();
    });
  }
  return calls;
}

std::vector<Call> Features::rotary(Size size) {
  const auto rows = [&](int heads) { return normal({size.batch, size.length, heads, head_dim}); };
  const nereid_tensor q = rows(q_heads);
  const nereid_tensor k = rows(kv_heads);
  const nereid_tensor positions = integers({size.batch, size.length}, count(size.length));
  const nereid_tensor axes = integers({3, size.batch, size.length}, count(size.length));
  const nereid_tensor table = normal({size.length, head_dim / 2});

  std::vector<Call> calls;
  const auto add = [&](const std::string& feature, nereid_rope_args args) {
    args.q = q;
    args.k = k;
    args.positions = args.sections[0] != 0 ? axes : positions;
    calls.push_back(both(feature, rope, *runtime_.value, nereid_rope, &runtime_, args));
  };
  add("plain", {});
  add("interleaved", {.interleaved = true});
  add("half of each head", {.rotary_dim = head_dim / 2});
  add("scaled", {.frequencies = keep(nereid_rope_frequencies{{head_dim, 5e5, Llama3Scaling{}}})});
  add("tables", {.cos = table, .sin = table});
  add("three axes", {.sections = {16, 24, 24}});
  add("three axes, interleaved", {.sections = {24, 20, 20}, .sections_interleaved = true});
  add("inverse", {.inverse = true});
  add("out of place", {.q_out = rows(q_heads), .k_out = rows(kv_heads)});
  return calls;
}

std::vector<Call> Features::append(Size size) {
  const int tokens = size.batch * size.length;
  const nereid_tensor k = normal({tokens, kv_heads, head_dim});
  const nereid_tensor v = normal({tokens, kv_heads, head_dim});
  const nereid_tensor slots = integers({tokens}, count(tokens));

  std::vector<Call> calls;
  const auto add = [&](const std::string& feature, Dtype dtype, nereid_append_args args) {
    args.k = k;
    args.v = v;
    args.cache = cache(tokens, dtype);
    args.slots = slots;
    nereid_paged_plan* own = plan(dtype);
    calls.push_back(both(feature, nereid::append, own->value, nereid_append, own, args));
  };
  add("plain", Dtype::bf16, {});
  add("with rotary, of q too", Dtype::bf16,
      {.rotary = keep(nereid_rope_args{.size = sizeof(nereid_rope_args),
                                       .q = normal({tokens, q_heads, head_dim}),
                                       .positions = slots})});
  for (const auto& [name, dtype] : byte_caches) add(name, dtype, {.scales = scales()});
  return calls;
}

std::vector<Call> Features::merge(Size size) {
  const int tokens = size.batch * size.length;
  const auto result = [&] {
    return nereid_attention_result{normal({tokens, q_heads, head_dim}),
                                   normal({tokens, q_heads}, Dtype::f32)};
  };
  auto& parts = *keep(std::array<nereid_attention_result, 8>{});
  std::ranges::generate(parts, result);

  std::vector<Call> calls;
  for (const int used : {2, 8}) {
    const nereid_merge_args args{.parts = parts.data(), .part_count = used, .result = result()};
    calls.push_back(both<c::MergeParts>(fmt::format("{} parts", used), nereid::merge,
                                        *runtime_.value, nereid_merge, &runtime_, args));
  }
  return calls;
}

std::vector<std::pair<std::string, const nereid_scoring*>> Features::scorings(int queries,
                                                                              int keys) {
  const auto with = [&](nereid_scoring scoring) {
    scoring.size = sizeof scoring;
    return keep(scoring);
  };
  const auto own = [&](const ScoreFunction::Source& source) {
    return with({.function = keep(nereid_score_function{ScoreFunction(source)})});
  };
  const nereid_tensor per_head =
      c::view_of(tensors_.filled(Dtype::f32, {q_heads}, std::array{0.5}));
  const Shape scores = {1, 1, queries, keys};
  const std::array<double, 7> mostly_kept = {1, 1, 1, 0, 1, 1, 1};
  return {{"plain", nullptr},
          {"window of 1,024", with({.window = keep(nereid_window{1023, 0})})},
          {"sinks", with({.sinks = per_head})},
          {"soft cap", with({.soft_cap = 50})},
          {"ALiBi", with({.alibi_slopes = per_head})},
          {"boolean mask",
           with({.mask = c::view_of(tensors_.filled(Dtype::boolean, scores, mostly_kept))})},
          {"bias", with({.bias = normal(scores)})},
          {"own range", own({.range = "return {position / 1024 * 1024, position + 1};"})},
          {"own mask", own({.mask = "return (position - key) % 4 != 3;"})},
          {"own score", own({.score = "return score + 0.01f * (key - position);"})}};
}

nereid_paged_plan* Features::plan(Dtype kv_dtype) {
  const PagedShape shape{Dtype::bf16, q_heads, kv_heads, head_dim, page_size, kv_dtype};
  return keep(nereid_paged_plan{runtime_.value, {*runtime_.value, shape}});
}

nereid_paged_cache Features::cache(int tokens, Dtype dtype) {
  const Shape shape = {pages_for(tokens), kv_heads, page_size, head_dim};
  return {normal(shape, dtype), normal(shape, dtype)};
}

const nereid_scales* Features::scales() {
  const nereid_tensor ones = c::view_of(tensors_.filled(Dtype::f32, {kv_heads}, std::array{1.0}));
  return keep(nereid_scales{.k = ones, .v = ones});
}

nereid_tensor Features::normal(const Shape& shape, Dtype dtype) {
  return c::view_of(tensors_.normal(dtype, shape));
}

nereid_tensor Features::integers(const Shape& shape, const std::vector<double>& repeated) {
  return c::view_of(tensors_.filled(Dtype::i32, shape, repeated));
}

}  // namespace nereid::features
