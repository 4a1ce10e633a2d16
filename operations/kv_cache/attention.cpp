#include "operations/kv_cache/attention.hpp"

#include <algorithm>
#include <array>

#include "autotune/runtime_state.hpp"
#include "nereid/flash.hpp"
#include "operations/paged/operation.hpp"
#include "operations/paged/plan.hpp"
#include "operations/step/call.hpp"
#include "operations/step/operation.hpp"

namespace nereid {
namespace {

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
                        sequences * (queries + new_tokens) <= max_count,
                    "the batch or its cache has too many tokens; split the call");
  return {.cached = as_indices(args.key_offsets ? args.key_offsets : args.cached),
          .rows = as_indices(args.rows),
          .cached_are_offsets = static_cast<bool>(args.key_offsets),
          .cached_by_all = static_cast<int>(args.cached_by_all.value_or(room)),
          .new_tokens = static_cast<int>(new_tokens),
          .queries_each = static_cast<int>(queries),
          .room = static_cast<int>(room)};
}

/// A batch-invariant step must round as the sequence's other steps do.
bool is_plain_flash(const KvCacheArgs& args) {
  return !args.batch_invariant && !args.k && !args.cached && !args.key_offsets &&
         !args.query_offsets && !args.rows && !args.left_padding && !args.block_table &&
         args.k_cache.dtype() == args.q.dtype();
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
          .scoring = args.scoring};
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

/// Queries that are rotated are copied, so their sequences need not follow one another.
PagedArgs as_paged(const KvCacheArgs& args) {
  const Tensor& q = args.q;
  PagedArgs paged = {.q = args.cos || args.sin ? q : packed("q", q, args),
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

StepArgs as_step(const KvCacheArgs& args) {
  StepArgs step = {.attention = as_paged(args), .k = args.k, .v = args.v};
  if (args.cos || args.sin)
    step.rotary = {.cos = args.cos, .sin = args.sin, .pairing = args.pairing};
  return step;
}

static_assert(sizeof(kernel::PagedCounters) <= jit::LaunchMemory::spare_counters * sizeof(hw::u32));

/// The scratch memory starts as a plan's does. Nobody reads the faults.
void lend(kernel::PagedParams& params, const jit::LaunchMemory::Lease& memory,
          const PagedWorkspace& layout) {
  params.counters = reinterpret_cast<kernel::PagedCounters*>(memory.counters);
  params.arrivals = memory.counters + jit::LaunchMemory::spare_counters;
  params.faults = reinterpret_cast<kernel::PagedFaults*>(memory.scratch);
  params.partials = memory.scratch + layout.partials;
  params.prefill_rows = memory.scratch + layout.prefill_rows;
  params.prefixes = nullptr;
  params.prefix_rows = nullptr;
}

}  // namespace

bool needs_gathering(const Tensor& q) {
  if (q.rank() != 4 || q.size(1) <= 1) return false;
  return (q.size(0) > 1 && q.stride(0) != q.size(1) * q.stride(1)) || !has_plain_rows<4>(q);
}

void kv_cache_attention(Runtime& runtime, const KvCacheArgs& args,
                        const jit::LaunchMemory::Allocate& allocate, Stream stream) {
  const std::int64_t sequences = checked_sequences(args);
  const kernel::CacheBatch cache = checked_cache(args, sequences);
  if (sequences == 0 && args.q.size(0) == 0) return;
  if (is_plain_flash(args)) return flash_attention(runtime, as_flash(args), stream);
  const PagedShape shape = paged_shape(args);
  std::ignore = class_of(shape);

  autotune::Dispatcher& dispatcher = runtime.state().dispatcher(stream);
  const StepArgs step = as_step(args);
  std::optional<StepCall> call;
  if (args.k) {
    // With no mask to order them, FlashAttention gives all queries the first new position.
    const auto [left, right] = args.scoring.window;
    call.emplace(shape, step,
                 CacheStep{.query_step = flag(args.causal || left >= 0 || right >= 0)});
  }
  const PagedArgs& paged = call ? call->attention() : step.attention;
  kernel::PagedParams params;
  const Key key = describe_paged(params, shape, paged, cache, sequences, dispatcher);
  const PagedWorkspace layout(shape, dispatcher.multiprocessors());
  lend(params, dispatcher.memory().for_launch(layout.end, allocate, stream), layout);

  if (call) {
    const Key whole = call->attention_key(key);
    // Another thread may use the stream's scratch memory between two launches, so queries cannot.
    return call->launch(runtime, step_kernel().select(runtime, whole, nullptr, stream), params,
                        allocate, stream);
  }
  const Selection& selection = paged_kernel().select(runtime, key, nullptr, stream);
  if (params.batch.queries == 0) return;
  const auto [grid, cluster] = fit_to_kernel(params, selection, shape, paged);
  selection.launch(grid, {by_value(params)}, stream, cluster);
}

}  // namespace nereid
