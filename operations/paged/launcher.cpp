#include <algorithm>

#include "autotune/runtime_state.hpp"
#include "kernel_templates/attention/mainloop_sizes.h"
#include "operations/attention/cost_model.hpp"
#include "operations/attention/tensor_maps.hpp"
#include "operations/paged/cost_model.hpp"
#include "operations/paged/operation.hpp"
#include "operations/paged/plan.hpp"
#include "operations/untuned.hpp"

namespace nereid {
namespace {

/// The most queries that the host expects a sequence to have.
enum class Queries : std::uint8_t {
  one,
  one_by_offsets,
  few,  ///< So few that every sequence is decoded.
  any,
  many,  ///< So many that every sequence is prefilled.
};

/// What a paged kernel is specialised on, besides the attention's class.
struct Mode {
  Queries queries;
  bool tree;
  bool prefixes;
  bool invariant;
};

/// The sizes are the KV heads of all sequences, and the block table's room for keys. With `many`
/// queries, they are those that `only_prefills` names.
Key make_key(const AttentionClass& call, int page_size, Mode mode,
             std::array<std::int64_t, 2> sizes) {
  // One kernel and one config must then serve every batch.
  const Queries queries = mode.invariant ? Queries::any : mode.queries;
  if (mode.invariant) sizes = {1024, 1024};
  const bool many = queries == Queries::many;
  Key key = call.key({{"PAGE_SIZE", page_size},
                      {"MIXED", flag(queries >= Queries::any || mode.prefixes)},
                      {"RAGGED", flag(queries >= Queries::few)},
                      {"TREE", flag(mode.tree)},
                      {"PREFIXES", flag(mode.prefixes)},
                      {"INVARIANT", flag(mode.invariant)}},
                     {{many ? Literal("rows") : Literal("heads"), sizes[0]},
                      {many ? Literal("queries") : Literal("keys"), sizes[1]}});
  if (queries == Queries::one_by_offsets) key.add_constants(Key::List{{"OFFSETS", 1}});
  if (many) key.add_constants(Key::List{{"ONLY_PREFILLS", 1}});
  return key;
}

/// Sequences can go over a prefix together only if each sees all of it.
bool sees_whole_prefixes(const Scoring& scoring) {
  return scoring.window.left < 0 &&
         (scoring.function == nullptr || !scoring.function->state().has_range);
}

int queries_in(int rows, const PagedShape& shape) {
  return std::max(rows / (shape.q_heads / shape.kv_heads), 1);
}

/// It has no lengths yet. A `CacheBatch` needs no block table either.
kernel::PagedBatch checked_batch(const PagedShape& shape, const PagedArgs& args,
                                 std::int64_t sequences, const kernel::CacheBatch* cache) {
  const Tensor& table = args.block_table;
  const bool has_table = table || cache == nullptr;
  const auto offsets = [&](std::string_view name, const Tensor& tensor) {
    return tensor ? checked_integers(name, tensor, "[sequences + 1]", {sequences + 1})
                  : kernel::Integers{};
  };
  kernel::Integers pages = {};
  if (args.page_offsets) {
    pages = checked_integers("block_table, as it has page_offsets,", table, "[pages]", {any_size});
  } else if (has_table) {
    pages = checked_integers("block_table", table, "[sequences, max_pages]", {sequences, any_size});
  }
  const std::int64_t stride = args.page_offsets || sequences <= 1 ? 0 : table.stride(0);
  const std::int64_t width = has_table ? table.shape().back() : 1;
  require_supported(stride >= 0 && stride * sequences + width <= max_count,
                    "the rows of block_table must rise in memory and span under 2^31 entries, but "
                    "it has shape {} and strides {}",
                    table.shape(), table.strides());
  return {.block_table = pages,
          .lengths = {},
          .query_offsets = offsets("query_offsets", args.query_offsets),
          .page_offsets = offsets("page_offsets", args.page_offsets),
          .table_stride = static_cast<int>(stride),
          .table_pages = static_cast<int>(width),
          .sequences = static_cast<int>(sequences),
          // The search for prefixes need not be given q.
          .queries = static_cast<int>(args.q ? std::min(args.q.size(0), max_count) : max_count),
          .most_decode_queries = queries_in(kernel::always_decoded_rows, shape),
          .places_queries = false,
          .cache = cache != nullptr ? *cache : kernel::CacheBatch{}};
}

kernel::PagedBatch checked_batch(const PagedShape& shape, const PagedArgs& args) {
  const kernel::Integers lengths =
      checked_integers("lengths", args.lengths, "[sequences]", {any_size});
  kernel::PagedBatch batch = checked_batch(shape, args, args.lengths.size(0), nullptr);
  batch.lengths = lengths;
  return batch;
}

/// In keys. One sequence may have all of a CSR table.
std::int64_t capacity_of(const kernel::PagedBatch& batch, int page_size) {
  return std::min(std::int64_t{batch.table_pages} * page_size, max_count);
}

/// The most that a sequence has. With no word from the caller, a batch with no more queries than
/// sequences is taken to be decoding.
std::int64_t expected_queries(const PagedArgs& args, const kernel::PagedBatch& batch) {
  if (!batch.is_ragged()) return 1;
  if (args.max_queries != 0) return std::min<std::int64_t>(args.max_queries, batch.queries);
  return batch.queries <= batch.sequences ? 1 : batch.queries;
}

/// A step over a cache has its rotated queries only in `params`.
void write_query_map(kernel::PagedParams& params, const Selection& selection,
                     const PagedShape& shape) {
  const Tensor q(params.q.data, shape.dtype,
                 {1, params.batch.queries, shape.q_heads, shape.head_dim},
                 {0, params.q.token_stride, params.q.head_stride, 1});
  const int heads = kernel::gqa_packing(shape.q_heads / shape.kv_heads);
  const int tokens = 16 * selection.config().num_warps / heads;
  write_packed_map(params.q_map, selection, q,
                   {1, tokens, heads, kernel::line_bytes / size_of(shape.dtype)});
}

/// A call whose arguments have passed their checks.
class Call {
 public:
  Call(const PagedShape& shape, const PagedArgs& args)
      : shape_(shape), args_(args), batch_(checked_batch(shape, args)) {}
  Call(const PagedShape& shape, const PagedArgs& args, const kernel::CacheBatch& cache,
       std::int64_t sequences)
      : shape_(shape), args_(args), batch_(checked_batch(shape, args, sequences, &cache)) {}

  [[nodiscard]] Key key(const autotune::Dispatcher& dispatcher) const {
    const auto varies_by_sequence = [](const Tensor& scales) {
      return scales.rank() == 2 && scales.size(0) > 1;
    };
    const bool prefixes = args_.shared_prefixes && sees_whole_prefixes(args_.scoring) &&
                          !varies_by_sequence(args_.scales.q) &&
                          !varies_by_sequence(args_.scales.k);
    const Mode mode = {queries(dispatcher.multiprocessors()), static_cast<bool>(args_.tree_mask),
                       prefixes, args_.batch_invariant};
    return make_key(class_, args_.block_table ? shape_.page_size : PagedShape().page_size, mode,
                    mode.queries == Queries::many
                        ? std::array{std::int64_t{batch_.queries} * shape_.q_heads,
                                     expected_queries(args_, batch_)}
                        : std::array{std::int64_t{batch_.sequences} * shape_.kv_heads,
                                     capacity_of(batch_, shape_.page_size)});
  }

  /// It leaves the TMA maps and the working memory unset.
  void write_params(kernel::PagedParams& params, int multiprocessors) const {
    check_size(multiprocessors);
    params.pool = pool_of(args_.cache);
    params.q = rows_of(args_.q.unsqueeze(0));
    params.out = rows_of(args_.out.unsqueeze(0));
    params.lse = lse_rows(args_.lse);
    params.batch = batch_;
    params.kv_heads = shape_.kv_heads;
    params.follows_append = false;
    class_.write_params(params.score, args_.scales, batch_.sequences,
                        batch_.is_ragged() ? any_size : 1, any_size);
    const Queries kind = queries(multiprocessors);
    params.batch.most_decode_queries =
        kind == Queries::any ? most_decoded(multiprocessors) : max_count;
    // The two main loops round differently, so only one may see a token.
    if (args_.batch_invariant || kind == Queries::many) params.batch.most_decode_queries = 0;
    params.score.tree = static_cast<const hw::u64*>(args_.tree_mask.data());
  }

 private:
  /// A small batch decodes sequences with more rows, since the prefill main loop takes longer to
  /// start. That reads their keys again for every 16 rows.
  [[nodiscard]] int most_decoded(int multiprocessors) const {
    const auto heads = std::max<std::int64_t>(std::int64_t{batch_.sequences} * shape_.kv_heads, 1);
    const auto rows = static_cast<int>(multiprocessors / costs.decoding_blocks_each / heads) * 16;
    return queries_in(std::clamp(rows, kernel::always_decoded_rows, costs.most_decoded_rows),
                      shape_);
  }

  /// If it is wrong, a long sequence is decoded too, so the count of tiles must fit even then.
  [[nodiscard]] Queries queries(int multiprocessors) const {
    if (!batch_.is_ragged()) return Queries::one;
    const double query_tiles =
        1.0 * batch_.queries * shape_.kv_heads *
        kernel::decode_query_tiles(shape_.q_heads / shape_.kv_heads, value_dim_of(shape_));
    const double tiles = batch_.table_pages / 16.0 * shape_.page_size + 32;
    const std::int64_t most = expected_queries(args_, batch_);
    if (args_.shared_prefixes || args_.batch_invariant) return Queries::any;
    if (most > most_decoded(multiprocessors)) {
      const std::int64_t most_decodes =
          batch_.sequences - hw::ceil_div<std::int64_t>(batch_.queries, most);
      return most_decodes * costs.queries_per_stray_decode <= batch_.queries && !args_.tree_mask
                 ? Queries::many
                 : Queries::any;
    }
    if (query_tiles * tiles >= 0x1p30) return Queries::any;
    return most <= 1 && !args_.tree_mask ? Queries::one_by_offsets : Queries::few;
  }

  [[nodiscard]] int slices() const {
    return hw::ceil_div(value_dim_of(shape_), kernel::slice_columns(value_dim_of(shape_)));
  }

  [[nodiscard]] AttentionClass checked_class() const {
    const auto& [q, cache, out] = std::tie(args_.q, args_.cache, args_.out);
    Argument("q", q)
        .has_shape(
            "[queries, q_heads, head_dim] as in the plan",
            {batch_.is_ragged() ? any_size : batch_.sequences, shape_.q_heads, shape_.head_dim})
        .has_dtype({shape_.dtype});
    check_cache(shape_, cache);
    Argument("out", out)
        .has_shape("[queries, q_heads, value_dim] as in the plan",
                   {q.size(0), shape_.q_heads, value_dim_of(shape_)});
    if (args_.lse)
      Argument("lse", args_.lse)
          .has_shape("[queries, q_heads]", {q.size(0), shape_.q_heads})
          .has_dtype({Dtype::f32});
    check_outputs(out, args_.lse, q, cache.k, cache.v);
    if (args_.tree_mask) {
      Argument("tree_mask", args_.tree_mask)
          .has_shape("[queries]", {q.size(0)})
          .has_dtype({Dtype::i64})
          .has_contiguous_rows();
      require(args_.query_offsets && args_.causal, "tree_mask needs query_offsets and causal");
    }
    require(!args_.shared_prefixes || !args_.batch_invariant,
            "shared_prefixes makes a sequence's bits depend on the batch, so it cannot go with "
            "batch_invariant");
    require(args_.max_queries >= 0, "max_queries cannot be {}", args_.max_queries);

    const bool plain = has_plain_rows<3>(q) && has_plain_rows<4>(cache.k) &&
                       has_plain_rows<4>(cache.v) && has_plain_rows<3>(out);
    const AttentionClass call{shape_.dtype,         shape_.kv_dtype, out.dtype(),
                              shape_.q_heads,       shape_.kv_heads, shape_.head_dim,
                              value_dim_of(shape_), args_.causal,    !plain,
                              args_.scale,          args_.scoring};
    call.check();
    return call;
  }

  /// The kernel counts rows, the tiles of one KV head, and those of one block in 32 bits.
  void check_size(int multiprocessors) const {
    const std::int64_t pages = args_.block_table ? args_.block_table.elements() : batch_.sequences;
    const double tiles =
        static_cast<double>(pages) * shape_.page_size / 16 + 32.0 * batch_.sequences;
    const int query_tiles =
        hw::ceil_div(std::max(shape_.q_heads / shape_.kv_heads, costs.most_decoded_rows), 16) *
        slices();
    require_supported(tiles * query_tiles < 0x1p32 &&
                          tiles * query_tiles * shape_.kv_heads < 0x1p30 * multiprocessors &&
                          args_.q.size(0) * shape_.q_heads <= max_count,
                      "q of shape {} with a block table of shape {} is too large; split the call",
                      args_.q.shape(), args_.block_table.shape());
  }

  const PagedShape& shape_;
  const PagedArgs& args_;
  kernel::PagedBatch batch_;
  AttentionClass class_ = checked_class();
};

/// Those that the shape allows for.
std::vector<Mode> modes_of(const PagedShape& shape) {
  const bool shares = shape.shared_prefixes && sees_whole_prefixes(shape.scoring);
  std::vector<Mode> modes;
  for (const auto& [prefixes, invariant] :
       {std::pair(false, false), {true, false}, {false, true}}) {
    if ((prefixes && !shares) || (invariant && !shape.batch_invariant)) continue;
    modes.push_back({Queries::one, false, prefixes, invariant});
    for (const Queries queries :
         {Queries::one_by_offsets, Queries::few, Queries::any, Queries::many}) {
      if (queries != Queries::any && (prefixes || invariant)) continue;
      if (shape.ragged) modes.push_back({queries, false, prefixes, invariant});
      if (shape.tree_mask && (queries == Queries::few || queries == Queries::any))
        modes.push_back({queries, true, prefixes, invariant});
    }
  }
  return modes;
}

}  // namespace

Key key_of(const PagedPlan& plan, const PagedArgs& args) {
  return Call(plan.state().shape, args).key(plan.state().dispatcher);
}

std::vector<Key> paged_keys(const PagedShape& shape, const Limits& limits) {
  const AttentionClass usual = class_of(shape);
  check_limits(limits);
  std::vector<Key> reachable;
  for (const AttentionClass& variant : usual.variants()) {
    for (const Mode& mode : modes_of(shape)) {
      const auto firsts = mode.queries == Queries::many
                              ? buckets_up_to({max_count})
                              : buckets_up_to({limits.max_batch, shape.kv_heads});
      for (const auto first : firsts) {
        // A block table may have room for far more than the longest sequence.
        for (const auto second : buckets_up_to({max_count})) {
          if (mode.queries != Queries::many || second <= first)
            reachable.push_back(make_key(variant, shape.page_size, mode, {first, second}));
        }
      }
    }
  }
  return reachable;
}

Key describe_paged(kernel::PagedParams& params, const PagedShape& shape, const PagedArgs& args,
                   const kernel::CacheBatch& cache, std::int64_t sequences,
                   const autotune::Dispatcher& dispatcher) {
  const Call call(shape, args, cache, sequences);
  call.write_params(params, dispatcher.multiprocessors());
  Key key = call.key(dispatcher);
  key.add_constants(Key::List{{"CACHE_BATCH", args.block_table ? cache_pages : whole_rows}});
  return key;
}

PagedGrid fit_to_kernel(kernel::PagedParams& params, const Selection& selection,
                        const PagedShape& shape, const PagedArgs& args) {
  if (selection["USE_TMA"] != 0) {
    const int piece = kernel::piece_tokens(args.block_table ? shape.page_size : kernel::whole_row,
                                           selection["BLOCK_WIDTH"]);
    const Box box = {1, piece, 1, kernel::line_bytes / size_of(shape.kv_dtype)};
    write_map(params.k_map, selection, args.cache.k.transpose(1, 2), box);
    write_map(params.v_map, selection, args.cache.v.transpose(1, 2), box);
  }
  if (selection["CLUSTERED"] == 0) {
    if (params.batch.may_have_prefill() && selection["USE_WGMMA"] != 0 && shape.dtype != Dtype::f32)
      write_query_map(params, selection, shape);
    return {{selection.multiprocessors()}, 1};
  }
  const int group = shape.q_heads / shape.kv_heads;
  const std::int64_t queries = expected_queries(args, params.batch);
  const std::int64_t tiles =
      hw::ceil_div<std::int64_t>(queries * group, kernel::decode_height(group, queries > 1)) *
      kernel::decode_query_tiles(1, value_dim_of(shape)) * shape.kv_heads * params.batch.sequences;
  const int blocks = decode_cluster_blocks(tiles, selection);
  return {{1, selection.resident_clusters(blocks)}, blocks};
}

Key describe_paged(kernel::PagedParams& params, const PagedPlan& plan, const PagedArgs& args) {
  const PagedPlan::State& state = plan.state();
  const Call call(state.shape, args);
  call.write_params(params, state.dispatcher.multiprocessors());
  params.partials = state.at<void>(state.layout.partials);
  params.arrivals = state.at<hw::u32>(state.layout.arrivals);
  params.counters = state.at<kernel::PagedCounters>(0);
  params.faults = state.faults.get();
  params.prefixes = state.at<kernel::PrefixPlan>(state.layout.prefix_plan);
  params.prefill_rows = state.at<void>(state.layout.prefill_rows);
  params.prefix_rows = state.at<void>(state.layout.prefix_rows);
  require(!args.shared_prefixes || state.has_searched,
          "shared_prefixes needs a call of find_shared_prefixes first");
  return call.key(state.dispatcher);
}

void paged_attention(PagedPlan& plan, const PagedArgs& args, Stream stream) {
  kernel::PagedParams params;
  const Key key = describe_paged(params, plan, args);
  if (params.batch.queries == 0) return;
  const Selection& selection = plan.state().select(paged_kernel(), key, args.config, stream);
  const auto [grid, blocks] = fit_to_kernel(params, selection, plan.state().shape, args);
  selection.launch(grid, {by_value(params)}, stream, blocks);
}

void find_shared_prefixes(PagedPlan& plan, const PagedArgs& args, Stream stream) {
  PagedPlan::State& state = plan.state();
  const PagedShape& shape = state.shape;
  require(shape.shared_prefixes,
          "find_shared_prefixes needs a plan whose shape has shared_prefixes");
  const kernel::PrefixParams params{
      .batch = checked_batch(shape, args),
      .plan = state.at<kernel::PrefixPlan>(state.layout.prefix_plan),
      .slots = state.layout.prefix_slots,
      .kv_heads = shape.kv_heads,
      .blocks = state.dispatcher.multiprocessors(),
      .token_bytes =
          shape.kv_heads * (shape.head_dim + value_dim_of(shape)) * size_of(shape.kv_dtype)};
  const Untuned search = prefix_search(shape);
  state.select(search.kernel, search.key, nullptr, stream)
      .launch({std::min(params.batch.sequences, kernel::max_sharing_sequences)}, {by_value(params)},
              stream);
  state.has_searched = true;
}

Choice choice_for(PagedPlan& plan, const PagedArgs& args, Stream stream) {
  const PagedPlan::State& state = plan.state();
  return state.select(paged_kernel(), key_of(plan, args), args.config, stream).choice();
}

/// A paged shape needs the kernels of several operations.
std::size_t prepare(Runtime& runtime, const PagedShape& shape, const Limits& limits,
                    Stream stream) {
  paged_kernel().prepare(runtime, paged_keys(shape, limits), stream);
  append_kernel().prepare(runtime, append_keys(shape, limits), stream);
  if (shape.shared_prefixes) prefix_search(shape).load(runtime, stream);
  return PagedWorkspace(shape, runtime.state().dispatcher(stream).multiprocessors()).end;
}

}  // namespace nereid
