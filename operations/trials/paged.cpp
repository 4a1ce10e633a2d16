#include <algorithm>

#include "operations/paged/operation.hpp"
#include "operations/trials/trial_parts.hpp"

namespace nereid {
namespace {

/// Words that hide a few queries, in the sequences that are short enough for a tree.
std::vector<double> trees(const Workload& workload) {
  constexpr std::array words = {-1.0, -3.0, -7.0};
  std::vector<double> all;
  for (const Sequence& sequence : workload.sequences) {
    for (std::int64_t query = 0; query < sequence.queries; ++query)
      all.push_back(sequence.queries <= 64 ? words.at(all.size() % words.size()) : -1);
  }
  return all;
}

class PagedTrial final : public AttentionTrial<PagedArgs, PlannedTrial> {
 public:
  /// Like an engine, it gives `max_queries`, unless it is made for a kernel with the prefill main
  /// loop.
  PagedTrial(Runtime& runtime, const Workload& workload, Stream stream,
             std::int64_t table_pages = 0, bool mixed = false)
      : AttentionTrial(runtime, stream),
        shape_(paged_shape_of(workload)),
        plan_(runtime, shape_, stream) {
    PagedArgs call = make_paged_call(workspace_, workload, table_pages);
    if (mixed) call.max_queries = 0;
    add_copies(call, {&call.q, &call.cache.k, &call.cache.v, &call.block_table, &call.lengths,
                      &call.out, &call.lse});
    if (shape_.shared_prefixes) plan(stream);
    runtime.synchronize(stream);
  }

  [[nodiscard]] bool has_plan() const override { return shape_.shared_prefixes; }
  void plan(Stream stream) override { find_shared_prefixes(plan_, args(nullptr), stream); }

  [[nodiscard]] Key key() const override { return key_of(plan_, args(nullptr)); }

  void launch(const Config* config, std::size_t copy, Stream stream) override {
    paged_attention(plan_, args(config, copy), stream);
  }

 private:
  PagedShape shape_;
  PagedPlan plan_;
};

std::unique_ptr<Trial> prefill_trial(Runtime& runtime, const Key& key, Stream stream) {
  constexpr std::int64_t rows_that_fill_any_gpu = 1 << 19;
  const std::int64_t queries = std::min<std::int64_t>(key.number("queries"), 1 << 13);
  const std::int64_t heads = std::max<std::int64_t>(
      std::min(key.number("rows"), rows_that_fill_any_gpu) / (queries * key.constant("GROUP")), 1);
  const int kv_heads = static_cast<int>(std::bit_floor(std::min<std::uint64_t>(heads, 8)));
  Workload workload = attention_workload(key, kv_heads, queries);
  workload.op = "paged";
  workload.page_size = key.constant("PAGE_SIZE");
  workload.sequences.assign(heads / kv_heads, {queries, queries});
  workload.features.packed = true;
  return std::make_unique<PagedTrial>(runtime, workload, stream);
}

}  // namespace

PagedArgs make_paged_call(Workspace& workspace, const Workload& workload,
                          std::int64_t table_pages) {
  const PagedShape shape = paged_shape_of(workload);
  const auto pages_of = [&](std::int64_t keys) {
    return hw::ceil_div<std::int64_t>(keys, shape.page_size);
  };
  const std::int64_t shared = workload.shared_prefix / shape.page_size;
  std::int64_t pages = shared;
  std::int64_t width = table_pages;
  std::vector<double> lengths;
  std::vector<double> query_offsets = {0};
  for (const auto& [queries, keys] : workload.sequences) {
    query_offsets.push_back(query_offsets.back() + static_cast<double>(queries));
    require(keys >= workload.shared_prefix, "a sequence of {} keys cannot share {}", keys,
            workload.shared_prefix);
    pages += pages_of(keys) - shared;
    width = std::max(width, pages_of(keys));
    lengths.push_back(static_cast<double>(keys));
  }
  const std::int64_t copies = workload.copies();
  const auto pool = [&](int dim) {
    if (workload.features.token_major) {
      return random_rows(workspace, workload, shape.kv_dtype,
                         {copies, pages, shape.page_size, shape.kv_heads, dim})
          .transpose(2, 3);
    }
    return random_rows(workspace, workload, shape.kv_dtype,
                       {copies, pages, shape.kv_heads, shape.page_size, dim});
  };
  PagedArgs call;
  call.cache = {pool(shape.head_dim), pool(shape.value_dim)};
  call.q = random_rows(workspace, workload, shape.dtype,
                       {copies, workload.query_tokens(), shape.q_heads, shape.head_dim});
  call.out = workspace.poisoned(out_dtype_of(workload),
                                {copies, workload.query_tokens(), shape.q_heads, shape.value_dim});
  call.scale = shape.scale;
  call.scoring = make_scoring(workspace, workload);
  call.scales = make_scales(workspace, workload);
  call.lse = workspace.poisoned(Dtype::f32, {copies, workload.query_tokens(), shape.q_heads});
  call.lengths = workspace.filled(Dtype::i32, {copies, workload.batch()}, lengths);

  const std::vector<double> order = shuffled_pages(pages);
  std::vector<double> table(workload.batch() * width, -1);
  for (std::int64_t sequence = 0, next = shared; sequence < workload.batch(); ++sequence) {
    for (std::int64_t page = 0; page < pages_of(workload.sequences[sequence].keys); ++page) {
      table[sequence * width + page] = order[page < shared ? page : next++];
    }
  }
  call.block_table = workspace.filled(Dtype::i32, {copies, workload.batch(), width}, table);

  if (shape.ragged)
    call.query_offsets = workspace.filled(Dtype::i32, {workload.batch() + 1}, query_offsets);
  for (const auto& sequence : workload.sequences)
    call.max_queries = std::max(call.max_queries, sequence.queries);
  if (shape.tree_mask)
    call.tree_mask = workspace.filled(Dtype::i64, {workload.query_tokens()}, trees(workload));
  call.causal = shape.causal;
  call.batch_invariant = shape.batch_invariant;
  call.shared_prefixes = shape.shared_prefixes;
  return call;
}

std::int64_t table_pages_for(const Workload& workload, std::int64_t keys) {
  constexpr std::int64_t largest_table = 1 << 22;
  return std::min(keys / workload.page_size, largest_table / workload.batch());
}

AttentionReference reference_for(const Workspace& workspace, const PagedArgs& args,
                                 const AttentionReference::HostFunction& function) {
  const auto table = workspace.download(args.block_table).integers();
  const auto lengths = workspace.download(args.lengths).integers();
  const auto query_offsets = workspace.download(args.query_offsets).integers();
  const auto page_offsets = workspace.download(args.page_offsets).integers();

  std::vector<AttentionReference::Sequence> sequences(lengths.size());
  for (std::int64_t i = 0; i < std::ssize(lengths); ++i) {
    sequences[i] = {0, i, 1, lengths[i]};
    if (args.query_offsets)
      sequences[i] = {0, query_offsets[i], query_offsets[i + 1] - query_offsets[i], lengths[i]};
  }
  const auto reader = [&](const Tensor& pool) {
    return [&, host = workspace.download(pool)](auto sequence, auto token, auto head, auto row) {
      const std::int64_t start =
          args.page_offsets ? page_offsets[sequence] : sequence * args.block_table.size(1);
      host.read_row({table[start + token / host.size(2)], head, token % host.size(2)}, row);
    };
  };
  return {workspace,
          {.q = args.q.unsqueeze(0),
           .out = args.out.unsqueeze(0),
           .kv_heads = args.cache.k.size(1),
           .sequences = sequences,
           .read_key = reader(args.cache.k),
           .read_value = reader(args.cache.v),
           .causal = args.causal,
           .scale = args.scale,
           .scoring = args.scoring,
           .scales = args.scales,
           .function = function,
           .tree = workspace.download(args.tree_mask).integers()}};
}

std::unique_ptr<Trial> paged_trial(Runtime& runtime, const Key& key, Stream stream) {
  if (only_prefills(key)) return prefill_trial(runtime, key, stream);
  // A block table often has room for far more keys than any pool holds.
  constexpr std::int64_t keys_that_fill_any_gpu = 1 << 20;
  const std::int64_t heads = key.number("heads");
  const int kv_heads = static_cast<int>(std::min<std::int64_t>(heads, 8));
  const std::int64_t keys =
      std::clamp<std::int64_t>(keys_that_fill_any_gpu / heads, 1, key.number("keys"));
  Workload workload = attention_workload(key, kv_heads, keys);
  workload.op = "paged";
  workload.page_size = key.constant("PAGE_SIZE");
  workload.sequences.assign(heads / kv_heads, {1, keys});
  workload.features.packed = key.number("RAGGED") != 0;
  workload.features.tree = key.number("TREE") != 0;
  workload.features.find_prefixes = key.number("PREFIXES") != 0;
  workload.features.batch_invariant = key.number("INVARIANT") != 0;
  // So that each part of the kernel is checked and counts.
  const bool mixed = key.number("MIXED") != 0;
  const int few = std::max(kernel::always_decoded_rows / key.constant("GROUP"), 1);
  if (workload.features.packed)
    workload.sequences.front().queries = std::min<std::int64_t>(keys, mixed ? 256 : few);
  if (workload.features.find_prefixes) workload.shared_prefix = static_cast<int>(keys / 2);
  // The table keeps its room, which is part of the key.
  const std::int64_t table_pages = table_pages_for(workload, key.number("keys"));
  return with_both_balances(workload, [&](const Workload& each) {
    return std::make_unique<PagedTrial>(runtime, each, stream, table_pages, mixed);
  });
}

CatalogEntry paged_entry() {
  return {&paged_kernel().operation(),
          [](const Workload& workload, const Limits& limits) {
            return paged_keys(paged_shape_of(workload), limits);
          },
          make_trial<PagedTrial>};
}

}  // namespace nereid
