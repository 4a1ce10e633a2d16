#include "kernel_templates/kv_cache/attention.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "autotune/runtime_state.hpp"
#include "kernel_templates/append/operation.hpp"
#include "kernel_templates/kv_cache/params.h"
#include "kernel_templates/paged/operation.hpp"
#include "nereid/flash.hpp"
#include "support/lasting.hpp"

namespace nereid {
namespace {

const JitKernel& tables_kernel() {
  static const auto& made = lasting<JitKernel>(KernelDefinition{
      .name = "nereid_cache_tables",
      .parameters = {{"params", struct_type<kernel::CacheTablesParams>()}},
      .heuristics = [](Specialisation& spec,
                       const Meta&) { spec.path = "kernel_templates/kv_cache/tables.cuh"; },
      .launch_pdl = true,
  });
  return made;
}

const ScoreFunction& skip_left_padding() {
  static const auto& function = lasting<ScoreFunction>(ScoreFunction::Source{
      .range = "return {padding(batch), keys};", .tensors = {{"padding", Dtype::i32, 1}}});
  return function;
}

/// Gives the number of sequences. The operations that it calls check the rest.
std::int64_t checked_sequences(const KvCacheArgs& args) {
  const bool packed = static_cast<bool>(args.query_offsets);
  Argument("q", args.q).has_rank(packed ? 3 : 4);
  if (packed) Argument("the query offsets", args.query_offsets).has_rank(1);
  const std::int64_t sequences = packed ? args.query_offsets.size(0) - 1 : args.q.size(0);
  require(sequences >= 0, "the query offsets must hold at least the end of the batch");
  const std::string_view axes = args.block_table ? "[pages, page_size, kv_heads, head_dim]"
                                                 : "[batch, tokens, kv_heads, head_dim]";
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
        .has_shape("[batch, max_pages]", {sequences, any_size})
        .has_dtype({Dtype::i32});
    require(!args.rows, "a paged cache takes no batch indices; pick the rows of its block table");
  } else {
    require(args.rows || sequences <= k.size(0), "the cache has {} rows, too few for a batch of {}",
            k.size(0), sequences);
  }

  require(static_cast<bool>(args.k) == static_cast<bool>(args.v), "give both k and v, or neither");
  require(args.k || (!args.cos && !args.sin), "rotary tables turn new keys, so they need k and v");
  if (args.k) {
    Argument("k", args.k)
        .has_shape("[batch, new_tokens, kv_heads, head_dim]",
                   {sequences, any_size, k.size(2), k.size(3)});
    require(!packed, "packed queries take no new keys");
    require(args.cached || args.cached_by_all, "to append k and v, give the cache's lengths");
  }
  require(args.scoring.function == nullptr, "attention over a cache takes no score function");
  return sequences;
}

/// Joins the batch and token axes.
Tensor packed(std::string_view name, const Tensor& tensor, const KvCacheArgs& args) {
  if (!tensor || args.query_offsets) return tensor;
  if (tensor.size(1) == 1) return tensor.select(1, 0);
  require_supported(tensor.size(0) == 1 || tensor.stride(0) == tensor.size(1) * tensor.stride(1),
                    "the sequences of {} must follow one another, but its strides are {}", name,
                    tensor.strides());
  std::array<std::int64_t, Tensor::max_rank> shape{};
  std::ranges::copy(tensor.shape().subspan(1), shape.begin());
  shape[0] *= tensor.size(0);
  return {tensor.data(), tensor.dtype(), std::span(shape).first(tensor.rank() - 1),
          tensor.strides().subspan(1)};
}

/// How many tokens after a row's start the next one's is, or 0 if that is no whole number.
std::int64_t tokens_between_rows(const Tensor& cache) {
  if (cache.size(0) == 1) return cache.size(1);
  const bool whole =
      cache.stride(1) > 0 && cache.stride(0) > 0 && cache.stride(0) % cache.stride(1) == 0;
  return whole ? cache.stride(0) / cache.stride(1) : 0;
}

kernel::Indices as_indices(const Tensor& tensor) {
  return tensor ? indices_of(batched(tensor, 2)) : kernel::Indices{};
}

}  // namespace

KvCacheAttention::KvCacheAttention(Runtime& runtime, const KvCacheArgs& args, Stream stream)
    : runtime_(runtime),
      args_(args),
      stream_(stream),
      sequences_(checked_sequences(args)),
      queries_(args.query_offsets ? 0 : args.q.size(1)),
      new_tokens_(args.k ? args.k.size(1) : 0) {
  const std::int64_t room =
      args.k_cache.size(1) * (args.block_table ? args.block_table.size(1) : 1);
  const std::int64_t cached = args.cached_by_all.value_or(0);
  require(cached >= 0 && cached <= room - new_tokens_,
          "the cache has room for {} tokens of a sequence, not for {} and {} new ones", room,
          cached, new_tokens_);
  require_supported(std::max(room, sequences_ * std::max(queries_, new_tokens_)) <= max_count,
                    "the batch or its cache has too many tokens; split the call");
  if (sequences_ == 0 || is_plain_flash()) return;
  pages_ = paginate();
  shape_ = {.dtype = args.q.dtype(),
            .q_heads = static_cast<int>(args.q.size(args.q.rank() - 2)),
            .kv_heads = static_cast<int>(args.k_cache.size(2)),
            .head_dim = static_cast<int>(args.k_cache.size(3)),
            .page_size = static_cast<int>(pages_.pool.k.size(2)),
            .kv_dtype = args.k_cache.dtype(),
            .value_dim = static_cast<int>(args.v_cache.size(3)),
            .scale = args.scale,
            .scoring = args.scoring};
  std::ignore = class_of(shape_).score_params({}, sequences_, any_size, any_size);
  layout_ = lay_out();
}

bool KvCacheAttention::is_plain_flash() const {
  return !args_.k && !args_.cached && !args_.key_offsets && !args_.query_offsets && !args_.rows &&
         !args_.left_padding && !args_.block_table && args_.k_cache.dtype() == args_.q.dtype();
}

/// A kernel is specialised on its page size. So that caches of every length share a few kernels,
/// rows are cut into pages of a power of two.
KvCacheAttention::Pages KvCacheAttention::paginate() const {
  const Tensor& k = args_.k_cache;
  const Tensor& v = args_.v_cache;
  require(k.size(0) > 0 && k.size(1) > 0, "the cache has no room: its shape is {}", k.shape());
  const PagedCache whole = {k.transpose(1, 2), v.transpose(1, 2)};
  if (args_.block_table) return {whole, args_.block_table.size(1), 0};
  const std::int64_t between = tokens_between_rows(k);
  if (between == 0 || between != tokens_between_rows(v)) return {whole, 1, 1};

  const std::int64_t size = std::gcd(std::gcd(k.size(1), between), 16);
  const auto cut = [&](const Tensor& rows) {
    return Tensor(rows.data(), rows.dtype(),
                  {((k.size(0) - 1) * between + k.size(1)) / size, k.size(2), size, rows.size(3)},
                  {size * rows.stride(1), rows.stride(2), rows.stride(1), rows.stride(3)});
  };
  return {{cut(k), cut(v)}, k.size(1) / size, between / size};
}

KvCacheAttention::Layout KvCacheAttention::lay_out() const {
  std::size_t end =
      PagedWorkspace(shape_, runtime_.state().dispatcher(stream_).multiprocessors()).end;
  const auto take = [&](std::size_t bytes) {
    const auto start = hw::round_up<std::size_t>(end, 256);
    end = start + bytes;
    return start;
  };
  return {.faults = take(sizeof(kernel::PagedFaults)),
          .lengths = take(sizeof(int) * sequences_),
          .query_offsets = take(sizeof(int) * (sequences_ + 1)),
          .table = take(args_.block_table ? 0 : sizeof(int) * sequences_ * pages_.per_sequence),
          .positions = take(sizeof(int) * sequences_ * std::max(queries_, new_tokens_)),
          .slots = take(sizeof(std::int64_t) * sequences_ * new_tokens_),
          .turned_q = take(args_.cos ? args_.q.elements() * size_of(shape_.dtype) : 0),
          .end = take(0)};
}

void KvCacheAttention::write_tables(const PagedPlan::State& plan) const {
  const kernel::CacheTablesParams params{
      .cached = as_indices(args_.cached),
      .key_offsets = as_indices(args_.key_offsets),
      .cached_by_all = args_.cached_by_all.value_or(pages_.per_sequence * shape_.page_size),
      .block_table = as_indices(args_.block_table),
      .rows = as_indices(args_.rows),
      .cache_rows = static_cast<int>(args_.k_cache.size(0)),
      .row_stride = static_cast<int>(pages_.row_stride),
      .pages = static_cast<int>(pages_.per_sequence),
      .page_size = shape_.page_size,
      .queries = static_cast<int>(queries_),
      .new_tokens = static_cast<int>(new_tokens_),
      .lengths = plan.at<int>(layout_.lengths),
      .query_offsets = plan.at<int>(layout_.query_offsets),
      .table = plan.at<int>(layout_.table),
      .positions = plan.at<int>(layout_.positions),
      .slots = plan.at<hw::i64>(layout_.slots),
      .counters = plan.at<hw::u32>(0),
      .counter_count = static_cast<int>(plan.layout.partials / sizeof(hw::u32))};
  plan.select(tables_kernel(), {}, nullptr, stream_)
      .launch({sequences_}, {by_value(params)}, stream_);
}

void KvCacheAttention::append_tokens(const PagedPlan::State& plan, const Tensor& turned_q) const {
  AppendArgs tokens = {
      .k = args_.k,
      .v = args_.v,
      .cache = pages_.pool,
      .slots = {plan.at<void>(layout_.slots), Dtype::i64, {sequences_, new_tokens_}}};
  if (!args_.cos && !args_.sin) return append(plan, tokens, stream_);

  const auto turn = [&](std::int64_t count, std::int64_t step) {
    return RopeArgs{.positions = {plan.at<void>(layout_.positions),
                                  Dtype::i32,
                                  {sequences_, count},
                                  {std::max(queries_, new_tokens_), step}},
                    .cos = args_.cos,
                    .sin = args_.sin,
                    .pairing = args_.pairing};
  };
  // With no mask to order them, FlashAttention gives all queries the first new position.
  const auto [left, right] = args_.scoring.window;
  const bool ordered = args_.causal || left >= 0 || right >= 0 || queries_ == 1;
  RopeArgs of_q = turn(queries_, ordered ? 1 : 0);
  of_q.q = args_.q;
  of_q.q_out = turned_q;
  const bool fused = ordered && queries_ == new_tokens_;
  if (!fused) rope(runtime_, of_q, stream_);
  tokens.rotary = fused ? of_q : turn(new_tokens_, 1);
  append(plan, tokens, stream_);
}

void KvCacheAttention::launch(void* workspace) const {
  if (sequences_ == 0) return;
  if (is_plain_flash()) {
    const auto filled = [&](const Tensor& cache) {
      return cache.slice(0, 0, sequences_).slice(1, 0, args_.cached_by_all.value_or(cache.size(1)));
    };
    return flash_attention(runtime_,
                           {.q = args_.q,
                            .k = filled(args_.k_cache),
                            .v = filled(args_.v_cache),
                            .out = args_.out,
                            .lse = args_.lse ? args_.lse.transpose(1, 2) : Tensor(),
                            .causal = args_.causal,
                            .scale = args_.scale,
                            .scoring = args_.scoring},
                           stream_);
  }

  autotune::Dispatcher& dispatcher = runtime_.state().dispatcher(stream_);
  const auto at = [&](std::size_t offset) { return static_cast<std::byte*>(workspace) + offset; };
  const std::shared_ptr<void> no_owner;
  const PagedPlan::State plan{
      runtime_,
      dispatcher,
      shape_,
      {no_owner, workspace},
      {shape_, static_cast<std::size_t>(dispatcher.multiprocessors())},
      {no_owner, reinterpret_cast<kernel::PagedFaults*>(at(layout_.faults))}};
  const Tensor q =
      args_.cos ? Tensor(at(layout_.turned_q), shape_.dtype, args_.q.shape()) : args_.q;
  PagedArgs attention = {
      .q = packed("q", q, args_),
      .cache = pages_.pool,
      .block_table = args_.block_table
                         ? args_.block_table
                         : Tensor(at(layout_.table), Dtype::i32, {sequences_, pages_.per_sequence}),
      .lengths = {at(layout_.lengths), Dtype::i32, {sequences_}},
      .out = packed("out", args_.out, args_),
      .lse = packed("lse", args_.lse, args_),
      .scale = args_.scale,
      .scoring = args_.scoring,
      .query_offsets = args_.query_offsets || queries_ == 1
                           ? args_.query_offsets
                           : Tensor(at(layout_.query_offsets), Dtype::i32, {sequences_ + 1}),
      // One query sees every key either way, so both share a kernel.
      .causal = args_.causal || queries_ == 1};
  if (args_.left_padding) {
    Argument("the cache's left padding", args_.left_padding).has_dtype({Dtype::i32});
    attention.scoring.function = &skip_left_padding();
    attention.scoring.function_tensors = {&args_.left_padding, 1};
  }
  if (args_.k) std::ignore = key_of(shape_, attention);  // Refuses before the cache is written.

  write_tables(plan);
  if (args_.k) append_tokens(plan, q);
  paged_attention(plan, attention, stream_);
}

}  // namespace nereid
