// Random steps against `append` and float64. `--rand-seed=N` draws other ones, and
// `CALLS_PER_KERNEL=N` more calls. Each shape class is a subcase, named by its number.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "operations/attention/shape_class.hpp"
#include "operations/trials/reference.hpp"
#include "tests/operations/paged_support.hpp"

namespace nereid::test {
namespace {

/// Draws what the kernels are specialised on once, then any number of steps.
class RandomSteps {
 public:
  explicit RandomSteps(int number)
      : random_(doctest::getContextOptions()->rand_seed * 1000 + number),
        batches_(static_cast<Batches>(number % 3)),
        angles_(static_cast<Angles>((number + number / 6) % 6)) {
    shape_.dtype = std::array{Dtype::bf16, Dtype::f16, Dtype::bf16, Dtype::f32}.at(number % 4);
    shape_.kv_dtype =
        shape_.dtype != Dtype::f32 && one_in(2) ? among({Dtype::e4m3, Dtype::i8}) : shape_.dtype;
    shape_.kv_heads = among({1, 2, 3, 8});
    shape_.q_heads = shape_.kv_heads * among({1, 2, 4, 7, shape_.kv_heads == 1 ? 20 : 4});
    shape_.head_dim = one_in(3) ? 8 * between(1, 32) : among({64, 128, 128, 256});
    shape_.value_dim =
        one_in(4) ? 8 * between(1, shape_.dtype == Dtype::f32 ? 32 : 48) : shape_.head_dim;
    shape_.page_size = among({1, 3, 16, 16, 64, 256});
    rotary_dim_ = one_in(3) ? 2 * between(4, shape_.head_dim / 2) : shape_.head_dim;
    table_dtype_ = among({shape_.dtype, Dtype::f32});
    std::ranges::generate(has_, [&] { return one_in(4); });
    has_[q_norm] = one_in(2);
    has_[k_norm] = has_[q_norm] != one_in(4);
    has_[interleaved] = one_in(2);
    has_[tree] = batches_ != Batches::decode && !has_[full] && one_in(2);
    has_[prefixes] = has_[prefixes] && !has_[invariant];
    shape_.shared_prefixes = has_[prefixes];
  }

  void check(Runtime& runtime) {
    Workspace workspace(runtime);
    workspace_ = &workspace;
    StepArgs args;
    const Batch batch = draw_batch();
    const std::int64_t pages = add_batch(args.attention, batch);
    add_tokens(args, batch.tokens, pages);
    add_scoring(args.attention, batch);
    add_rotary(args, batch.tokens);
    if (one_in(2)) args.slots = append_of(workspace, args).slots.select(1, 0);
    INFO(fmt::format(
        "{}/{} heads {}/{} dims {}/{}/{} pages of {} angles {} features {} offsets {} lengths {} "
        "slots {} max_queries {}",
        shape_.dtype, shape_.kv_dtype, shape_.q_heads, shape_.kv_heads, shape_.head_dim,
        shape_.value_dim, rotary_dim_, shape_.page_size, static_cast<int>(angles_), has_,
        batch.offsets, batch.lengths, static_cast<bool>(args.slots), args.attention.max_queries));

    // A norm changes the keys' bits, but still no other slot's.
    PagedPlan plan(runtime, shape_);
    AppendArgs apart = append_of(workspace, args);
    apart.cache = {copy_of(apart.cache.k), copy_of(apart.cache.v)};
    append(plan, apart);
    const std::vector<double> given = workspace.download(fused_).values();

    if (has_[prefixes]) find_shared_prefixes(plan, args.attention);
    attention_step(plan, args);
    check_accuracy(compare_cache(workspace, args));
    check_accuracy(compare(workspace, args.attention, attention_reference_for(workspace, args)));
    plan.check();
    CHECK(std::ranges::equal(workspace.download(fused_).values(), given));
    CHECK(differences(args.attention.cache.v, apart.cache.v) == 0);
    CHECK(differences(args.attention.cache.k, apart.cache.k) <=
          (args.k_norm ? args.k.elements() : 0));
  }

 private:
  enum class Batches : std::uint8_t { decode, drafts, mixed };
  enum class Angles : std::uint8_t { base, scaled, tables, token_tables, sections, none };
  enum Feature : std::uint8_t {
    q_norm,
    k_norm,
    interleaved,
    misaligned,
    token_major,
    window,
    soft_cap,
    alibi,
    sinks,
    bias,
    full,
    tree,
    invariant,
    prefixes,
    features
  };

  struct Batch {
    std::vector<double> offsets;
    std::vector<double> lengths{};
    std::vector<double> tree{};
    int tokens = 0;
    int most_queries = 1;
    int shared = 0;  ///< Keys, in whole pages.
  };

  static constexpr int longest = 2000;

  int between(int least, int most) {
    return least + static_cast<int>(random_() % (most - least + 1));
  }
  bool one_in(int chances) { return between(1, chances) == 1; }
  template <class T>
  T among(std::initializer_list<T> values) {
    return values.begin()[random_() % values.size()];
  }

  Tensor integers(const Workspace::Shape& shape, const std::vector<double>& values) {
    return workspace_->filled(among({Dtype::i32, Dtype::i64}), shape, values);
  }

  Batch draw_batch() {
    const bool is_padded = batches_ != Batches::decode && one_in(3);
    Batch batch = {.offsets = {is_padded ? 1.0 * between(0, 2) : 0}};
    batch.tree.resize(static_cast<std::size_t>(batch.offsets[0]));
    batch.shared = has_[prefixes] ? hw::round_up(among({0, 256}), shape_.page_size) : 0;
    const int sequences = one_in(6) ? between(33, 70) : between(1, 5);
    const int most_past = sequences > 32 ? 40 : among({20, 300, 1000});
    for (int sequence = 0; sequence < sequences; ++sequence) {
      const int drafts = between(sequence == 0 ? 1 : 0, 8);
      const int chunk = sequence < 5 ? between(1, 70 + 300 / shape_.q_heads) : 1;
      const int queries =
          std::array{1, drafts, among({1, drafts, chunk})}.at(static_cast<int>(batches_));
      batch.offsets.push_back(batch.offsets.back() + queries);
      batch.lengths.push_back(batch.shared + (one_in(5) ? 0 : between(0, most_past)) + queries);
      batch.most_queries = std::max(batch.most_queries, queries);
      add_tree(batch.tree, queries);
    }
    batch.tokens = static_cast<int>(batch.offsets.back()) + (is_padded ? between(0, 3) : 0);
    for (int extra = is_padded ? between(0, 2) : 0; extra > 0; --extra) {
      batch.offsets.push_back(batch.offsets.back() > 0 ? among({0, -1}) : batch.offsets.back());
      batch.lengths.push_back(0);
    }
    return batch;
  }

  /// A double holds 53 bits of a word, so a longer sequence is a chain.
  void add_tree(std::vector<double>& words, int queries) {
    const std::size_t first = words.size();
    for (int query = 0; query < queries; ++query) {
      const int parent = between(-1, query - 1);
      words.push_back(
          queries > 53 ? -1 : std::ldexp(1, query) + (parent < 0 ? 0 : words[first + parent]));
    }
  }

  /// Gives the number of pages.
  std::int64_t add_batch(PagedArgs& args, const Batch& batch) {
    const auto pages_of = [&](double keys) {
      return hw::ceil_div(static_cast<int>(keys), shape_.page_size);
    };
    const auto sequences = std::ssize(batch.lengths);
    const int width = pages_of(among({std::ranges::max(batch.lengths), 1.0 * longest}));
    const bool is_csr = one_in(3);
    const int shared = pages_of(batch.shared);
    int pages = shared + 1;
    for (const double length : batch.lengths) pages += std::max(pages_of(length) - shared, 0);
    std::vector<double> order(pages);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random_);
    std::vector<double> table;
    std::vector<double> starts = {0};
    for (int next = shared; const double length : batch.lengths) {
      for (int page = 0; page < (is_csr ? pages_of(length) : width); ++page)
        table.push_back(page < pages_of(length) ? order[page < shared ? page : next++] : -1);
      starts.push_back(static_cast<double>(table.size()));
    }
    args.block_table =
        is_csr ? integers({std::ssize(table)}, table) : integers({sequences, width}, table);
    if (is_csr) args.page_offsets = integers({sequences + 1}, starts);
    args.lengths = integers({sequences}, batch.lengths);
    if (batches_ != Batches::decode || one_in(2))
      args.query_offsets = integers({sequences + 1}, batch.offsets);
    args.max_queries = one_in(3) ? 0 : batch.most_queries;
    if (has_[tree]) args.tree_mask = workspace_->filled(Dtype::i64, {batch.tokens}, batch.tree);
    return pages;
  }

  void add_tokens(StepArgs& args, int tokens, std::int64_t pages) {
    const auto& [dtype, q_heads, kv_heads, dim] =
        std::tie(shape_.dtype, shape_.q_heads, shape_.kv_heads, shape_.head_dim);
    const int margin = has_[misaligned] ? 1 : 0;
    fused_ = workspace_->normal(
        dtype, {tokens, q_heads + 2 * kv_heads, margin + std::max(dim, shape_.value_dim)});
    const auto heads = [&](int first, int count, int width) {
      return fused_.slice(1, first, first + count).slice(2, margin, margin + width);
    };
    const auto pool = [&](int width) {
      const double deviation = shape_.kv_dtype == Dtype::i8 ? 20 : 1;
      Workspace::Shape axes = {pages, kv_heads, shape_.page_size, width};
      if (has_[token_major]) std::swap(axes[1], axes[2]);
      return workspace_->normal(shape_.kv_dtype, axes, deviation)
          .transpose(1, has_[token_major] ? 2 : 1);
    };
    const auto weights = [&](Feature norm) {
      return has_[norm] ? workspace_->normal(among({dtype, Dtype::f32}), {dim}) : Tensor();
    };
    args.attention.q = heads(0, q_heads, dim);
    args.k = heads(q_heads, kv_heads, dim);
    args.v = heads(q_heads + kv_heads, kv_heads, shape_.value_dim);
    args.attention.cache = {pool(dim), pool(shape_.value_dim)};
    args.attention.out = workspace_->poisoned(dtype, {tokens, q_heads, margin + shape_.value_dim})
                             .slice(2, margin, margin + shape_.value_dim);
    args.attention.lse = workspace_->poisoned(Dtype::f32, {tokens, q_heads});
    args.q_norm = weights(q_norm);
    args.k_norm = weights(k_norm);
    args.norm_eps = among({1e-6, 0.25});
  }

  void add_scoring(PagedArgs& args, const Batch& batch) {
    Scoring& scoring = args.scoring;
    if (has_[window]) scoring.window.left = between(0, 200);
    if (has_[soft_cap]) scoring.soft_cap = among({2, 30});
    if (has_[alibi])
      scoring.alibi_slopes =
          workspace_->filled(Dtype::f32, {shape_.q_heads}, std::array{0.5, 0.01, 0.06});
    if (has_[sinks]) scoring.sinks = workspace_->normal(Dtype::f32, {shape_.q_heads}, 3);
    if (has_[bias])
      scoring.bias = workspace_->normal(shape_.dtype, {1, 1, batch.most_queries, longest});
    args.causal = !has_[full];
    args.batch_invariant = has_[invariant];
    args.shared_prefixes = has_[prefixes];
    const double unit = shape_.kv_dtype == Dtype::i8 ? 0.05 : 1;
    for (Tensor* scales : {&args.scales.k, &args.scales.v}) {
      if (shape_.kv_dtype == shape_.dtype || (shape_.kv_dtype == Dtype::e4m3 && one_in(4)))
        continue;
      *scales = workspace_->filled(
          Dtype::f32, {one_in(2) ? args.lengths.size(0) : 1, among({1, shape_.kv_heads})},
          std::array{0.6 * unit, 1.2 * unit, 0.9 * unit, 0.7 * unit, 1.1 * unit});
    }
  }

  void add_rotary(StepArgs& args, int tokens) {
    if (angles_ == Angles::none) return;
    RopeArgs& rotary = args.rotary.emplace();
    rotary.rotary_dim = rotary_dim_;
    rotary.pairing = has_[interleaved] ? Pairing::interleaved : Pairing::half_split;
    rotary.inverse = one_in(8);
    const int pairs = rotary_dim_ / 2;
    const int axes = angles_ == Angles::sections ? 3 : 1;
    if (angles_ == Angles::base) rotary.base = among({1e4, 5e5});
    if (angles_ == Angles::sections)
      rotary.sections = {{pairs - 2 * (pairs / 3), pairs / 3, pairs / 3}, one_in(2)};
    if (angles_ == Angles::scaled)
      rotary.frequencies =
          &frequencies_.emplace(rotary_dim_, 1e4, YarnScaling{.factor = 4, .original_length = 512});
    if (angles_ == Angles::tables || angles_ == Angles::token_tables) {
      for (Tensor* table : {&rotary.cos, &rotary.sin})
        *table = workspace_->normal(table_dtype_,
                                    {angles_ == Angles::tables ? longest : tokens, pairs}, 0.5);
    }
    if (angles_ == Angles::token_tables || (angles_ != Angles::tables && one_in(2))) return;
    std::vector<double> positions(static_cast<std::size_t>(axes) * tokens);
    std::ranges::generate(positions,
                          [&] { return between(0, rotary.cos ? longest - 1 : 1 << 20); });
    rotary.positions = integers({axes, tokens}, positions);
  }

  [[nodiscard]] Tensor copy_of(const Tensor& pool) const {
    const Tensor memory = workspace_->poisoned(pool.dtype(), {pool.elements()});
    workspace_->copy(memory, pool);
    return {memory.data(), pool.dtype(), pool.shape(), pool.strides()};
  }

  [[nodiscard]] std::int64_t differences(const Tensor& one, const Tensor& other) const {
    const std::vector<double> ones = workspace_->download(one).values();
    const std::vector<double> others = workspace_->download(other).values();
    if (std::memcmp(ones.data(), others.data(), ones.size() * sizeof(double)) == 0) return 0;
    return std::inner_product(ones.begin(), ones.end(), others.begin(), std::int64_t{0},
                              std::plus(), [](double left, double right) {
                                return left != right || std::signbit(left) != std::signbit(right);
                              });
  }

  std::mt19937 random_;
  Batches batches_;
  Angles angles_;
  PagedShape shape_;
  int rotary_dim_;
  Dtype table_dtype_;
  std::array<bool, features> has_{};
  std::optional<RopeFrequencies> frequencies_;
  Workspace* workspace_ = nullptr;
  Tensor fused_;
};

TEST_CASE("a step matches append and float64 on random batches") {
  for_each_class(0, 12, [](int number) {
    RandomSteps steps(number);
    for_each_call([&](Runtime& each) { steps.check(each); });
  });
}

}  // namespace
}  // namespace nereid::test
