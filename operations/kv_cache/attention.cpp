#include "operations/kv_cache/attention.hpp"

#include <algorithm>
#include <array>

#include "autotune/runtime_state.hpp"
#include "kernel_templates/kv_cache/params.h"
#include "nereid/flash.hpp"
#include "operations/append/call.hpp"
#include "operations/paged/operation.hpp"
#include "operations/paged/plan.hpp"

namespace nereid {
namespace {

void add_cache_constants(Specialisation& spec, const Key& key) {
  spec.constants.insert({{"CACHE_BATCH", 1}, {"OUT_OF_PLACE", 1}});
  if (key.number("WHOLE_ROWS") != 0) spec.constants["PAGE_SIZE"] = kernel::whole_row;
}

/// Paged attention over a `CacheBatch`, which may write the new tokens first. Its key is that of
/// paged attention, with the tokens' constants and WHOLE_ROWS (there is no block table).
KernelDefinition cache_step() {
  KernelDefinition step = paged_kernel().operation().definition();
  step.parameters = {{"params", struct_type<kernel::CacheStepParams>()}};
  step.heuristics = [paged = step.heuristics](Specialisation& spec, const Meta& meta) {
    add_cache_constants(spec, meta.key);
    paged(spec, meta);
    if (meta.key.number("MIXED") == 0)
      spec.preludes.emplace_back("kernel_templates/kv_cache/prologue.cuh");
  };
  step.record_name = "cache_step";
  // It takes the config that tuning has found for paged attention.
  step.trial = [](Runtime&, const Key&, Stream) { return nullptr; };
  return step;
}

/// Writes the new tokens alone.
const JitKernel& cache_append_kernel() {
  static const auto& made = lasting<JitKernel>(KernelDefinition{
      .name = "nereid_cache_append",
      .parameters = {{"params", struct_type<kernel::CacheAppendParams>()}},
      .heuristics =
          [](Specialisation& spec, const Meta& meta) {
            spec.path = "kernel_templates/kv_cache/append.cuh";
            spec.constants["RAGGED"] = 0;
            add_cache_constants(spec, meta.key);
          },
      .launch_pdl = true,
      .configs = {{.num_warps = 8}},
  });
  return made;
}

template <Dtype Index>
const ScoreFunction& skip_left_padding() {
  static const auto& function = lasting<ScoreFunction>(ScoreFunction::Source{
      .range = "const long long tokens = padding(batch);\n"
               "return {tokens < 0 ? 0 : int(min<long long>(tokens, keys)), keys};",
      .tensors = {{"padding", Index, 1}}});
  return function;
}

/// Gives the number of sequences. The operations that it calls check the rest.
std::int64_t checked_sequences(const KvCacheArgs& args) {
  const bool packed = static_cast<bool>(args.query_offsets);
  Argument("q", args.q).has_rank(packed ? 3 : 4);
  if (packed) Argument("the query offsets", args.query_offsets).has_rank(1);
  const std::int64_t sequences = packed ? args.query_offsets.size(0) - 1 : args.q.size(0);
  require(sequences >= 0, "the query offsets must hold at least the end of the batch");
  constexpr std::string_view paged_axes = "[pages, page_size, kv_heads, head_dim]";
  constexpr std::string_view row_axes = "[batch, tokens, kv_heads, head_dim]";
  const std::string_view axes = args.block_table ? paged_axes : row_axes;
  const Tensor& k = args.k_cache;
  Argument("k_cache", k).has_shape(axes, {any_size, any_size, any_size, args.q.shape().back()});
  Argument("v_cache", args.v_cache).has_shape(axes, {k.size(0), k.size(1), k.size(2), any_size});

  const auto check_indices = [](std::string_view name, const Tensor& tensor, std::string_view axis,
                                std::int64_t size) {
    if (tensor) Argument(name, tensor).has_shape(axis, {size}).has_dtype({Dtype::i32, Dtype::i64});
  };
  check_indices("the cache's lengths", args.cached, "[batch]", sequences);
  check_indices("the key offsets", args.key_offsets, "[batch + 1]", sequences + 1);
  check_indices("the cache's batch indices", args.rows, "[batch]", sequences);
  check_indices("the cache's left padding", args.left_padding, "[batch]", sequences);
  if (args.block_table) {
    Argument("block_table", args.block_table)
        .has_shape("[batch, max_pages]", {sequences, any_size});
    require(!args.rows, "a paged cache takes no batch indices; pick the rows of its block table");
  } else {
    require(args.rows || sequences <= k.size(0), "the cache has {} rows, too few for a batch of {}",
            k.size(0), sequences);
  }

  require(static_cast<bool>(args.k) == static_cast<bool>(args.v), "give both k and v, or neither");
  require(args.k || (!args.cos && !args.sin),
          "rotary tables rotate new keys, so they need k and v");
  if (args.k) {
    Argument("k", args.k)
        .has_shape("[batch, new_tokens, kv_heads, head_dim]",
                   {sequences, any_size, k.size(2), k.size(3)});
    require(!packed, "packed queries take no new keys");
    require(
        k.dtype() != Dtype::i8 || args.k.dtype() == Dtype::i8,
        "k and v would be rounded to whole numbers, as an i8 cache has no scales here; use append");
    require(args.cached || args.cached_by_all, "to append k and v, give the cache's lengths");
  }
  require(args.scoring.function == nullptr, "attention over a cache takes no score function");
  return sequences;
}

/// Joins the batch and token axes.
Tensor packed(std::string_view name, const Tensor& tensor, const KvCacheArgs& args) {
  if (!tensor || args.query_offsets) return tensor;
  if (tensor.size(1) == 1) return tensor.select(1, 0);
  require_supported(tensor.size(0) == 1 || tensor.elements() == 0 ||
                        tensor.stride(0) == tensor.size(1) * tensor.stride(1),
                    "the sequences of {} must follow one another, but its strides are {}", name,
                    tensor.strides());
  std::array<std::int64_t, Tensor::max_rank> shape{};
  std::ranges::copy(tensor.shape().subspan(1), shape.begin());
  shape[0] *= tensor.size(0);
  return {tensor.data(), tensor.dtype(), std::span(shape).first(tensor.rank() - 1),
          tensor.strides().subspan(1)};
}

kernel::Indices as_indices(const Tensor& tensor) {
  return {tensor.data(), 0, tensor.stride(0), tensor.dtype() == Dtype::i64};
}

kernel::CacheBatch checked_cache(const KvCacheArgs& args, std::int64_t sequences) {
  const std::int64_t queries = args.query_offsets ? 0 : args.q.size(1);
  const std::int64_t new_tokens = args.k ? args.k.size(1) : 0;
  const std::int64_t room =
      args.k_cache.size(1) * (args.block_table ? args.block_table.size(1) : 1);
  const std::int64_t cached = args.cached_by_all.value_or(0);
  require(cached >= 0 && cached <= room - new_tokens,
          "the cache has room for {} tokens of a sequence, not for {} and {} new ones", room,
          cached, new_tokens);
  require_supported(std::max(room, args.k_cache.size(1)) < kernel::whole_row &&
                        sequences * std::max(queries, new_tokens) <= max_count,
                    "the batch or its cache has too many tokens; split the call");
  return {.cached = as_indices(args.key_offsets ? args.key_offsets : args.cached),
          .rows = as_indices(args.rows),
          .cached_are_offsets = static_cast<bool>(args.key_offsets),
          .cached_by_all = static_cast<int>(args.cached_by_all.value_or(room)),
          .new_tokens = static_cast<int>(new_tokens),
          .queries_each = static_cast<int>(queries),
          .room = static_cast<int>(room)};
}

bool is_plain_flash(const KvCacheArgs& args) {
  return !args.k && !args.cached && !args.key_offsets && !args.query_offsets && !args.rows &&
         !args.left_padding && !args.block_table && args.k_cache.dtype() == args.q.dtype();
}

FlashArgs as_flash(const KvCacheArgs& args) {
  const auto filled = [&](const Tensor& cache) {
    return cache.slice(0, 0, args.q.size(0))
        .slice(1, 0, args.cached_by_all.value_or(cache.size(1)));
  };
  return {.q = args.q,
          .k = filled(args.k_cache),
          .v = filled(args.v_cache),
          .out = args.out,
          .lse = args.lse ? args.lse.transpose(1, 2) : Tensor(),
          .causal = args.causal,
          .scale = args.scale,
          .scoring = args.scoring,
          .batch_invariant = args.batch_invariant};
}

PagedShape paged_shape(const KvCacheArgs& args) {
  const Tensor& k = args.k_cache;
  require(k.size(0) > 0 && k.size(1) > 0, "the cache has no room: its shape is {}", k.shape());
  return {.dtype = args.q.dtype(),
          .q_heads = static_cast<int>(args.q.size(args.q.rank() - 2)),
          .kv_heads = static_cast<int>(k.size(2)),
          .head_dim = static_cast<int>(k.size(3)),
          .page_size = static_cast<int>(k.size(1)),
          .kv_dtype = k.dtype(),
          .value_dim = static_cast<int>(args.v_cache.size(3))};
}

/// Rotated queries are a dense copy, which gets its address once the call has passed its checks.
PagedArgs as_paged(const KvCacheArgs& args) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): no real tensor can overlap one that lies there.
  const auto* nowhere = reinterpret_cast<const void*>(std::uintptr_t{1} << 62);
  const Tensor q = args.cos ? Tensor(nowhere, args.q.dtype(), args.q.shape()) : args.q;
  PagedArgs paged = {.q = packed("q", q, args),
                     .cache = {args.k_cache.transpose(1, 2), args.v_cache.transpose(1, 2)},
                     .block_table = args.block_table,
                     .out = packed("out", args.out, args),
                     .lse = packed("lse", args.lse, args),
                     .scale = args.scale,
                     .scoring = args.scoring,
                     .query_offsets = args.query_offsets,
                     // One query sees every key either way, so both share a kernel.
                     .causal = args.causal || (!args.query_offsets && q.size(1) == 1),
                     .batch_invariant = args.batch_invariant,
                     .max_queries = args.query_offsets ? args.max_queries : q.size(1)};
  if (args.left_padding) {
    paged.scoring.function = args.left_padding.dtype() == Dtype::i32
                                 ? &skip_left_padding<Dtype::i32>()
                                 : &skip_left_padding<Dtype::i64>();
    paged.scoring.function_tensors = {&args.left_padding, 1};
  }
  return paged;
}

/// The launch's counters, which have one more for each block.
struct Counters {
  kernel::PagedCounters paged;
  kernel::AppendCounters jobs;
};
static_assert(sizeof(Counters) <= jit::LaunchMemory::spare_counters * sizeof(hw::u32));

/// The scratch memory starts as a plan's does. Nobody reads the faults.
void lend(kernel::CacheStepParams& params, const jit::LaunchMemory::Lease& memory,
          const PagedWorkspace& layout) {
  auto* counters = reinterpret_cast<Counters*>(memory.counters);
  params.counters = &counters->paged;
  params.jobs = &counters->jobs;
  params.arrivals = memory.counters + jit::LaunchMemory::spare_counters;
  params.faults = reinterpret_cast<kernel::PagedFaults*>(memory.scratch);
  params.partials = memory.scratch + layout.partials;
  params.prefixes = nullptr;
  params.prefix_rows = nullptr;
}

/// How many jobs each sequence has.
std::int64_t jobs_each(const KvCacheArgs& args) {
  return std::max(args.k ? args.k.size(1) : 0, args.cos ? args.q.size(1) : 0);
}

/// What the code of new_tokens.cuh is specialised on, besides the cache's shape.
void add_token_constants(Key& key, const PagedShape& shape, const RopeShape& rotary, int vector) {
  key.add_constants(Key::List{{"K_HEADS", shape.kv_heads},
                              {"Q_HEADS", rotary.q_heads},
                              {"ROTARY_DIM", rotary.rotary_dim},
                              {"INTERLEAVED", flag(rotary.pairing == Pairing::interleaved)},
                              {"TABLE_DTYPE", rotary.table_dtype.value_or(Dtype::f32)},
                              {"VECTOR", vector}});
}

RopeShape checked_rotary(const PagedShape& shape, const KvCacheArgs& args) {
  constexpr std::string_view axes = "[positions, rotary_dim/2]";
  const Tensor& cos = args.cos;
  Argument("cos", cos).has_shape(axes, {any_size, any_size});
  Argument("sin", args.sin).has_shape(axes, {cos.size(0), cos.size(1)}).has_dtype({cos.dtype()});
  require(cos.size(1) > 0 && cos.size(1) <= kernel::max_rope_pairs,
          "cos and sin must have 1 to {} columns, but have {}", kernel::max_rope_pairs,
          cos.size(1));
  Argument("k, as it is rotated with q,", args.k).has_dtype({shape.dtype});
  return checked(RopeShape{.dtype = shape.dtype,
                           .q_heads = shape.q_heads,
                           .k_heads = shape.kv_heads,
                           .head_dim = shape.head_dim,
                           .rotary_dim = 2 * static_cast<int>(cos.size(1)),
                           .pairing = args.pairing,
                           .table_dtype = cos.dtype(),
                           .out_of_place = true});
}

kernel::Rows table_rows(const Tensor& table) {
  return {table.data(), 0, table.stride(0), 0, table.stride(1)};
}

/// For a step that has k and v, whose constants it adds to `key`. With rotary tables, `rotated_q`
/// is a dense tensor like q.
kernel::NewTokens checked_tokens(Key& key, const PagedShape& shape, const KvCacheArgs& args,
                                 const PagedCache& pool, const Tensor& rotated_q) {
  const bool has_rotary = args.cos || args.sin;
  check_new_tokens(shape, args.k, args.v, pool, !has_rotary);
  const RopeShape rotary =
      has_rotary ? checked_rotary(shape, args) : RopeShape{.dtype = args.k.dtype()};
  const int widest = widest_vector(shape, rotary);
  const bool aligned = allow_vectors(widest, {&args.k, &args.v, &pool.k, &pool.v}) &&
                       (!has_rotary || allow_vectors(widest, {&args.q}));
  add_token_constants(key, shape, rotary, aligned ? widest : 1);
  // With no mask to order them, FlashAttention gives all queries the first new position.
  const auto [left, right] = args.scoring.window;
  return {.k = rows_of(args.k),
          .v = rows_of(args.v),
          .q = rows_of(args.q),
          .rotated_q = rows_of(rotated_q),
          .tables = {table_rows(args.cos), table_rows(args.sin),
                     static_cast<hw::u32>(args.cos.size(0))},
          .query_step = flag(args.causal || left >= 0 || right >= 0),
          .jobs_each = static_cast<hw::u32>(jobs_each(args))};
}

void append_alone(Runtime& runtime, const PagedShape& shape, const KvCacheArgs& args,
                  const PagedCache& pool, const kernel::PagedParams& paged, const Tensor& rotated_q,
                  Stream stream) {
  Key key({{"DTYPE", args.k.dtype()},
           {"KV_DTYPE", shape.kv_dtype},
           {"HEAD_DIM", shape.head_dim},
           {"VALUE_DIM", shape.value_dim},
           {"PAGE_SIZE", args.block_table ? shape.page_size : 0},
           {"WHOLE_ROWS", flag(!args.block_table)}},
          {});
  const kernel::CacheAppendParams params = {paged.pool, paged.batch,
                                            checked_tokens(key, shape, args, pool, rotated_q)};
  cache_append_kernel()
      .select(runtime, key, nullptr, stream)
      .launch({paged.batch.sequences * jobs_each(args)}, {by_value(params)}, stream);
}

}  // namespace

void kv_cache_attention(Runtime& runtime, const KvCacheArgs& args,
                        const jit::LaunchMemory::Allocate& allocate, Stream stream) {
  const std::int64_t sequences = checked_sequences(args);
  const kernel::CacheBatch cache = checked_cache(args, sequences);
  if (sequences == 0 && args.q.size(0) == 0) return;
  if (is_plain_flash(args)) return flash_attention(runtime, as_flash(args), stream);
  const PagedShape shape = paged_shape(args);
  std::ignore = class_of(shape);

  autotune::Dispatcher& dispatcher = runtime.state().dispatcher(stream);
  const int blocks = dispatcher.multiprocessors();
  const PagedArgs paged = as_paged(args);
  kernel::CacheStepParams params;
  Key key = describe_paged(params, shape, paged, cache, sequences, dispatcher);
  const Config* config = dispatcher.recorded_config(paged_kernel().operation(), key, stream);

  // More jobs than blocks are quicker in a launch of their own, and the kernel with the prefill
  // main loop has no registers to spare for a prologue.
  const bool fused = args.k && args.k.dtype() == shape.dtype && cache.queries_each != 0 &&
                     sequences * jobs_each(args) <= blocks && key.number("MIXED") == 0;
  const PagedWorkspace layout(shape, blocks);
  const std::size_t query_bytes =
      args.cos ? std::int64_t{shape.q_heads} * shape.head_dim * size_of(shape.dtype) : 0;
  const auto memory = dispatcher.memory().for_launch(
      layout.end + (fused ? blocks * query_bytes : 0), allocate, stream);
  lend(params, memory, layout);
  Tensor rotated_q;
  if (args.cos) {
    // Another thread may use the stream's scratch memory between two launches.
    params.q.data =
        fused ? memory.scratch + layout.end : allocate(params.batch.queries * query_bytes);
    rotated_q = {params.q.data, shape.dtype, args.q.shape()};
  }

  if (fused) {
    params.tokens = checked_tokens(key, shape, args, paged.cache, rotated_q);
  } else {
    // It writes nothing, but takes the constants of the usual launch that does, to share a kernel.
    const RopeShape no_rotary = {.dtype = shape.dtype};
    add_token_constants(key, shape, no_rotary, widest_vector(shape, no_rotary));
    params.tokens = {};
  }
  key.add_constants(std::array{KernelConstant("WHOLE_ROWS", flag(!args.block_table))});
  static const auto& step_kernel = lasting<JitKernel>(cache_step());
  // These may refuse, so they come before the cache is written.
  const Selection& selection = step_kernel.select(runtime, key, config, stream);
  const auto [grid, cluster] = fit_to_kernel(params, selection, shape, paged);
  if (args.k && !fused) append_alone(runtime, shape, args, paged.cache, params, rotated_q, stream);
  if (params.batch.queries == 0) return;
  selection.launch(grid, {by_value(params)}, stream, cluster);
}

}  // namespace nereid
