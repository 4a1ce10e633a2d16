// The page pool, against a model that keeps each sequence's tokens and the identity of its pages.
#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <random>
#include <set>

#include "autotune/runtime_state.hpp"
#include "operations/trials/reference.hpp"
#include "tests/harness/pretend_gpu.hpp"
#include "tests/harness/support.hpp"

namespace nereid::test {
namespace {

using Values = std::vector<double>;

PagedShape shape_with(int page_size) { return {Dtype::f32, 2, 2, 8, page_size, Dtype::f32, 16}; }

/// Pages have names that are never used again, so a page is in use if any sequence names it.
struct Model {
  static constexpr int freed = 0;

  struct Sequence {
    Values tokens;
    std::vector<int> pages;
  };

  [[nodiscard]] int pages_in_use() const {
    std::set<int> names = {freed};
    for (const auto& [id, sequence] : sequences)
      names.insert(sequence.pages.begin(), sequence.pages.end());
    return static_cast<int>(names.size()) - 1;
  }

  [[nodiscard]] int length(SequenceId id) const {
    return static_cast<int>(sequences.at(id).tokens.size());
  }
  [[nodiscard]] int first_key(int query) const {
    return window == 0 ? 0 : std::max(query - window + 1, 0);
  }
  [[nodiscard]] bool can_continue_at(SequenceId id, int position) const {
    const std::vector<int>& pages = sequences.at(id).pages;
    return std::ranges::count(pages, freed) * page_size <= first_key(position);
  }

  void slide(SequenceId id) {
    std::fill_n(sequences.at(id).pages.begin(), first_key(length(id)) / page_size, freed);
  }

  void write(SequenceId id, int position, double token) {
    Sequence& sequence = sequences.at(id);
    if (position == length(id)) sequence.tokens.emplace_back();
    if (position / page_size == std::ssize(sequence.pages)) sequence.pages.push_back(++last_name);
    int& page = sequence.pages[position / page_size];
    const auto shares_page = [&](const auto& other) {
      return other.first != id && std::ranges::count(other.second.pages, page) != 0;
    };
    if (std::ranges::any_of(sequences, shares_page)) page = ++last_name;
    sequence.tokens[position] = token;
  }

  void truncate(SequenceId id, int length) {
    sequences.at(id).tokens.resize(length);
    sequences.at(id).pages.resize(hw::ceil_div(length, page_size));
  }

  int page_size;
  int window;
  std::map<SequenceId, Sequence> sequences{};
  int last_name = 0;
};

/// Does the same random things to a pool and to the model.
class RandomEngine {
 public:
  RandomEngine(int page_size, int window, unsigned seed)
      : shape_(shape_with(page_size)), random_(seed), model_{page_size, window} {}

  void act() {
    const int choice = below(14);
    const bool has_room = model_.sequences.size() < 6;  // More than the device has lists for.
    if (model_.sequences.empty() || (choice == 0 && has_room)) {
      model_.sequences[pool_.allocate()];
    } else if (choice < 3 && has_room) {
      const SequenceId parent = any_sequence();
      model_.sequences[pool_.fork(parent)] = model_.sequences.at(parent);
    } else if (choice == 3) {
      truncate(any_sequence());
    } else if (choice == 4) {
      const SequenceId id = any_sequence();
      pool_.free(id);
      model_.sequences.erase(id);
      std::erase(running_, id);
    } else if (choice < 8) {
      keep_branches();
    } else {
      step();
    }
    REQUIRE(pool_.free_pages() == size_.pages - model_.pages_in_use());
    for (const auto& [id, sequence] : model_.sequences)
      REQUIRE(pool_.length(id) == model_.length(id));
  }

  /// Gives the kinds of call that were refused.
  std::set<std::string> finish() {
    for (const auto& [id, sequence] : model_.sequences) pool_.free(id);
    CHECK(pool_.free_pages() == size_.pages);
    CHECK_NOTHROW(plan_.check());
    return refusals_;
  }

 private:
  int below(int bound) { return static_cast<int>(random_() % bound); }
  SequenceId any_sequence() {
    return std::next(model_.sequences.begin(), below(static_cast<int>(model_.sequences.size())))
        ->first;
  }
  static double element(double token, int layer, bool is_value) {
    return 4 * token + 2 * layer + (is_value ? 1 : 0);
  }

  /// As in an engine, half the batches are the last one again.
  const std::vector<SequenceId>& next_batch() {
    if (below(2) == 0 && !running_.empty()) return running_;
    running_.clear();
    for (int tries = below(size_.max_batch + 1); tries > 0; --tries) {
      const SequenceId id = any_sequence();
      if (std::ranges::count(running_, id) == 0) running_.push_back(id);
    }
    return running_;
  }

  void refuse(const std::string& kind, ErrorCode code, std::string_view words,
              const std::function<void()>& call) {
    refusals_.insert(kind);
    check_error(code, {words}, call);
  }

  void truncate(SequenceId id) {
    const int length = below(model_.length(id) + 1);
    const auto call = [&] { pool_.truncate(id, length); };
    if (length != 0 && !model_.can_continue_at(id, length))
      return refuse("truncate, window", ErrorCode::invalid_argument, "sliding_window", call);
    call();
    model_.truncate(id, length);
  }

  void keep_branches() {
    Model next = model_;
    std::map<SequenceId, std::vector<int>> paths;
    std::map<SequenceId, int> lengths;
    std::vector<Branch> branches;
    bool is_in_window = true;
    for (const SequenceId id : next_batch()) {
      const int drafts = below(std::min(model_.length(id), 6) + 1);
      const int first = model_.length(id) - drafts;
      int end = first;
      int in_place = first;
      for (int draft = 0; draft < drafts; ++draft) {
        if (below(4) == 0) continue;
        paths[id].push_back(draft);
        if (first + draft == end) {
          ++in_place;
        } else {
          next.write(id, end, model_.sequences.at(id).tokens[first + draft]);
        }
        ++end;
      }
      branches.push_back({id, drafts, paths[id]});
      lengths[id] = end;
      is_in_window &= end == 0 || model_.can_continue_at(id, in_place);
    }
    const auto call = [&] { pool_.keep_branches(branches); };
    if (!is_in_window)
      return refuse("keep, window", ErrorCode::invalid_argument, "sliding_window", call);
    if (next.pages_in_use() > size_.pages)
      return refuse("keep, full", ErrorCode::pool_full, "more pages", call);
    call();
    model_ = next;
    for (const auto& [id, length] : lengths) model_.truncate(id, length);
  }

  void step() {
    Model next = model_;
    std::vector<Extension> batch;
    for (const SequenceId id : next_batch()) {
      batch.push_back({id, below(shape_.page_size + 3)});
      next.slide(id);
    }
    Values tokens;
    Values positions;
    Values offsets = {0};
    for (const auto& [id, count] : batch) {
      for (int i = 0; i < count; ++i) {
        positions.push_back(next.length(id));
        next.write(id, next.length(id), tokens.emplace_back(++next.last_name));
      }
      offsets.push_back(static_cast<double>(tokens.size()));
    }
    REQUIRE(pool_.pages_needed(batch) == std::max(next.pages_in_use() - model_.pages_in_use(), 0));
    if (next.pages_in_use() > size_.pages)
      return refuse("extend, full", ErrorCode::pool_full, "more pages",
                    [&] { pool_.extend(batch); });
    model_ = next;
    const PagedBatch step = pool_.extend(batch);
    Workspace workspace(runtime());
    const PagedBatch padded = pool_.padded_batch(size_.max_batch, size_.max_tokens);
    positions.resize(size_.max_tokens);
    offsets.resize(size_.max_batch + 1, static_cast<double>(tokens.size()));
    REQUIRE(workspace.download(padded.positions).values() == positions);
    REQUIRE(workspace.download(padded.query_offsets).values() == offsets);
    REQUIRE(std::ranges::count(workspace.download(padded.slots).values(), -1) ==
            size_.max_tokens - std::ssize(tokens));
    for (int layer = 0; layer < size_.layers; ++layer) {
      const auto rows = [&](int dim, bool is_value) {
        Values all;
        for (const double token : tokens)
          all.insert(all.end(), 2 * dim, element(token, layer, is_value));
        return workspace.filled(Dtype::f32, {std::ssize(tokens), 2, dim}, all);
      };
      append(plan_, {rows(8, false), rows(16, true), pool_.cache(layer), step.slots});
    }
    check_contents(step);
  }

  /// Reads the step's sequences as attention would, so a write that a fork can see shows here.
  void check_contents(const PagedBatch& step) {
    const Workspace workspace(runtime());
    const Values lengths = workspace.download(step.lengths).values();
    const auto starts = workspace.download(step.page_offsets).integers();
    const auto table = workspace.download(step.block_table).integers();
    REQUIRE(starts.back() == std::ssize(table));
    for (int half = 0; half < 2 * size_.layers; ++half) {
      const bool is_value = half % 2 == 1;
      const PagedCache cache = pool_.cache(half / 2);
      const HostTensor stored = workspace.download(is_value ? cache.v : cache.k);
      for (std::size_t row = 0; row < running_.size(); ++row) {
        const auto& [tokens, pages] = model_.sequences.at(running_[row]);
        REQUIRE(lengths[row] == tokens.size());
        REQUIRE(starts[row + 1] - starts[row] == std::ssize(pages));
        Values wanted;
        Values got;
        for (int at = 0; at < std::ssize(tokens); ++at) {
          const std::int64_t page = table.at(starts[row] + at / shape_.page_size);
          if (pages[at / shape_.page_size] == Model::freed) {
            wanted.push_back(-1);
            got.push_back(static_cast<double>(page));
            continue;
          }
          wanted.insert(wanted.end(), 2, element(tokens[at], half / 2, is_value));
          got.push_back(stored.at({page, 0, at % shape_.page_size, 0}));
          got.push_back(stored.at({page, 1, at % shape_.page_size, stored.size(3) - 1}));
        }
        REQUIRE(got == wanted);
      }
    }
  }

  PagedShape shape_;
  std::mt19937 random_;
  Model model_;
  PagePoolSize size_{.layers = 2,
                     .pages = 12,
                     .max_length = 999,
                     .max_batch = 4,
                     .max_tokens = 40,
                     .sliding_window = model_.window};
  PagePool pool_{runtime(), shape_, size_};
  PagedPlan plan_{runtime(), shape_};
  std::vector<SequenceId> running_;
  std::set<std::string> refusals_;
};

TEST_CASE("page pool: random use agrees with the model, and forks never see each other's writes") {
  std::set<std::string> refusals;
  unsigned seed = 0;
  for (const int page_size : {1, 3, 8}) {
    for (const int window : {0, 1, 4, 9}) {
      RandomEngine engine(page_size, window, ++seed);
      for (int action = 0; action < 300; ++action) {
        INFO("page size ", page_size, ", window ", window, ", action ", action);
        engine.act();
      }
      refusals.merge(engine.finish());
    }
  }
  CHECK(refusals ==
        std::set<std::string>{"extend, full", "keep, full", "keep, window", "truncate, window"});
}

constexpr PagePoolSize small{.pages = 4, .max_length = 10, .max_batch = 3, .max_tokens = 8};

PagedBatch extend(PagePool& pool, std::initializer_list<Extension> batch) {
  return pool.extend(batch);
}

TEST_CASE("page pool: a padded batch follows the steps at fixed addresses") {
  PagePool pool(runtime(), shape_with(4), small);
  const Workspace workspace(runtime());
  const auto values = [&](const Tensor& tensor) { return workspace.download(tensor).values(); };
  const PagedBatch padded = pool.padded_batch(3, 4);
  CHECK(values(padded.slots) == Values{-1, -1, -1, -1});

  const SequenceId first = pool.allocate();
  extend(pool, {{first, 6}});
  const SequenceId second = pool.fork(first);
  const PagedBatch step = extend(pool, {{second, 1}, {first, 2}});
  CHECK(step.slots.data() == padded.slots.data());
  CHECK(values(step.block_table) == Values{0, 2, 0, 1});
  CHECK(values(padded.block_table.slice(0, 0, 4)) == Values{0, 2, 0, 1});
  CHECK(values(padded.slots) == Values{10, 6, 7, -1});
  CHECK(values(padded.positions) == Values{6, 6, 7, 0});
  CHECK(values(padded.lengths) == Values{7, 8, 0});
  CHECK(values(padded.query_offsets) == Values{0, 1, 3, 3});
  CHECK(values(padded.page_offsets) == Values{0, 2, 4, 4});

  extend(pool, {});
  CHECK(values(padded.slots) == Values{-1, -1, -1, -1});
  CHECK(values(padded.lengths) == Values{0, 0, 0});
}

// On a GPU the padded calls are captured once, while the pool is empty, and replayed.
TEST_CASE("page pool: calls on a padded batch serve every later step") {
  constexpr PagedShape shape{Dtype::bf16, 4, 2, 64, 4};
  PagePool pool(runtime(), shape, small);
  PagedPlan plan(runtime(), shape);
  Workspace workspace(runtime());
  const Tensor qkv = workspace.normal(shape.dtype, {small.max_tokens, 8, 64});
  const Tensor out = workspace.poisoned(shape.dtype, {small.max_tokens, 4, 64});
  const auto attention_for = [&](const PagedBatch& batch) {
    return PagedArgs{.q = qkv.slice(0, 0, batch.slots.size(0)).slice(1, 0, 4),
                     .cache = pool.cache(0),
                     .block_table = batch.block_table,
                     .lengths = batch.lengths,
                     .out = out.slice(0, 0, batch.slots.size(0)),
                     .query_offsets = batch.query_offsets,
                     .page_offsets = batch.page_offsets};
  };
  const PagedBatch padded = pool.padded_batch(small.max_batch, small.max_tokens);
  const AppendArgs appending{qkv.slice(1, 4, 6), qkv.slice(1, 6, 8), pool.cache(0), padded.slots};
  const auto layer = [&](Stream stream) {
    append(plan, appending, stream);
    paged_attention(plan, attention_for(padded), stream);
  };
  layer(nullptr);
  runtime().synchronize();
  std::function<void()> replay = [&] { layer(nullptr); };
  if (on_gpu()) replay = workspace.device().capture(layer);

  const auto check_step = [&](std::initializer_list<Extension> batch) {
    const PagedArgs exact = attention_for(extend(pool, batch));
    workspace.poison(out);
    replay();
    check_accuracy(compare(workspace, appending));
    check_accuracy(compare(workspace, exact, reference_for(workspace, exact)));
  };
  const SequenceId first = pool.allocate();
  check_step({{first, 6}});
  check_step({{pool.fork(first), 1}, {first, 3}});
  CHECK_NOTHROW(plan.check());
}

TEST_CASE("page pool: a long generation with drafts runs in a pool of about one window") {
  constexpr PagedShape shape{Dtype::bf16, 4, 2, 64, 4};
  constexpr int window = 10;
  constexpr int drafts = 5;
  constexpr int steps = 12;
  constexpr std::array accepted = {0, 2, 4};
  constexpr int length = steps * accepted.size();
  PagePool pool(runtime(), shape,
                {.pages = hw::ceil_div(window + drafts - 2, shape.page_size) + 1,
                 .max_length = length + drafts,
                 .max_batch = 1,
                 .max_tokens = drafts,
                 .sliding_window = window});
  PagedPlan plan(runtime(), shape);
  Workspace workspace(runtime());
  const Tensor qkv = workspace.normal(shape.dtype, {steps * drafts, 8, 64});
  const Tensor out = workspace.poisoned(shape.dtype, {drafts, 4, 64});
  // A cache with every accepted token where it belongs.
  const PagedCache whole = {workspace.normal(shape.dtype, {length, 2, 4, 64}),
                            workspace.normal(shape.dtype, {length, 2, 4, 64})};
  Values counting(length + drafts);
  std::iota(counting.begin(), counting.end(), 0);
  const Tensor counted = workspace.filled(Dtype::i32, {std::ssize(counting)}, counting);
  const SequenceId sequence = pool.allocate();
  PagedArgs args{.cache = pool.cache(0),
                 .out = out,
                 .scoring = {.window = {.left = window - 1}},
                 .tree_mask = workspace.filled(Dtype::i64, {drafts}, Values{1, 3, 5, 11, 21})};
  for (int index = 0; index < steps; ++index) {
    const Tensor tokens = qkv.slice(0, index * drafts, (index + 1) * drafts);
    const auto store = [&](const PagedCache& cache, int first, const Tensor& slots) {
      const Tensor some = tokens.slice(0, first, first + slots.size(0));
      append(plan, {some.slice(1, 4, 6), some.slice(1, 6, 8), cache, slots});
    };
    const int past = pool.length(sequence);
    const PagedBatch step = extend(pool, {{sequence, drafts}});
    store(pool.cache(0), 0, step.slots);
    store(whole, 0, counted.slice(0, past, past + drafts));
    args.q = tokens.slice(1, 0, 4);
    args.block_table = step.block_table;
    args.lengths = step.lengths;
    args.query_offsets = step.query_offsets;
    args.page_offsets = step.page_offsets;
    paged_attention(plan, args);
    PagedArgs exact = args;
    exact.cache = whole;
    exact.block_table = counted;
    check_accuracy(compare(workspace, exact, reference_for(workspace, exact)));

    pool.keep_branches(std::array{Branch{sequence, drafts, accepted}});
    for (int depth = 0; depth < std::ssize(accepted); ++depth)
      store(whole, accepted[depth], counted.slice(0, past + depth, past + depth + 1));
  }
  CHECK(pool.length(sequence) == length);
  CHECK_NOTHROW(plan.check());

  check_error(ErrorCode::invalid_argument, {"first 24", "sliding_window of 10", "at least 33"},
              [&] { pool.truncate(sequence, 32); });
  pool.truncate(sequence, 33);
  args.scoring = {};
  paged_attention(plan, args);
  runtime().synchronize();
  CHECK_THROWS_AS(plan.check(), Error);  // Attention without the window met a freed page.
}

TEST_CASE("page pool: long rows stay whole as they shift, change places and sit steps out") {
  constexpr int length = 9000;  // Several blocks write each.
  PagePool pool(
      runtime(), shape_with(1),
      {.pages = 3 * length, .max_length = 3 * length, .max_batch = 2, .max_tokens = length});
  const Workspace workspace(runtime());
  std::map<SequenceId, Values> pages;
  const auto check_step = [&](std::initializer_list<Extension> batch) {
    const PagedBatch step = extend(pool, batch);
    const Values slots = workspace.download(step.slots).values();
    auto slot = slots.begin();
    Values wanted;
    for (const auto& [id, tokens] : batch) {
      std::copy_n(std::exchange(slot, slot + tokens), tokens, std::back_inserter(pages[id]));
      wanted.insert(wanted.end(), pages[id].begin(), pages[id].end());
    }
    CHECK(workspace.download(step.block_table).values() == wanted);
  };
  const SequenceId first = pool.allocate();
  const SequenceId second = pool.allocate();
  check_step({{first, length}});
  check_step({{second, length}});
  check_step({{first, 1}, {second, 1}});
  check_step({{second, 2}, {first, 0}});
  check_step({{pool.allocate(), 5}, {first, 1}});
  check_step({{first, 1}, {second, 1}});
}

TEST_CASE("page pool: a row shows no freed pages of the sequence that had it before") {
  PagePool pool(
      runtime(), shape_with(1),
      {.pages = 8, .max_length = 8, .max_batch = 1, .max_tokens = 4, .sliding_window = 2});
  const auto table_after = [&](SequenceId sequence, int tokens) {
    return Workspace(runtime()).download(extend(pool, {{sequence, tokens}}).block_table).values();
  };
  const SequenceId first = pool.allocate();
  CHECK(table_after(first, 4) == Values{0, 1, 2, 3});
  CHECK(table_after(first, 1) == Values{-1, -1, -1, 3, 2});
  CHECK(table_after(pool.allocate(), 3) == Values{1, 0, 4});
}

TEST_CASE("page pool: tokens of a few bytes are moved whole, and alone") {
  PagePool pool(runtime(), {Dtype::bf16, 1, 1, 8, 3, Dtype::i8}, small);
  const Workspace workspace(runtime());
  const SequenceId sequence = pool.allocate();
  extend(pool, {{sequence, 5}});
  workspace.poison(pool.cache(0).k.select(0, 1));
  pool.keep_branches(std::array{Branch{sequence, 4, std::array{3}}});
  Values wanted(small.pages * 24);
  std::fill_n(wanted.begin() + 8, 8, -1);
  std::fill_n(wanted.begin() + 24, 24, -1);
  CHECK(workspace.download(pool.cache(0).k).values() == wanted);
}

TEST_CASE("page pool: a page that is no multiple of 16 bytes is copied whole, and alone") {
  PagePool pool(runtime(), {Dtype::bf16, 1, 1, 8, 3, Dtype::i8}, small);
  const Workspace workspace(runtime());
  const SequenceId parent = pool.allocate();
  extend(pool, {{parent, 2}});
  workspace.poison(pool.cache(0).v.select(0, 0));
  extend(pool, {{pool.fork(parent), 1}});
  Values wanted(2 * 24, -1);
  wanted.resize(small.pages * 24);
  CHECK(workspace.download(pool.cache(0).v).values() == wanted);
}

TEST_CASE("page pool: steps that are queued without a wait each see their own tensors") {
  constexpr int steps = 100;
  PagePool pool(runtime(), shape_with(1),
                {.pages = steps, .max_length = steps, .max_batch = 1, .max_tokens = 1});
  Workspace workspace(runtime());
  const Tensor seen = workspace.poisoned(Dtype::i32, {steps, 1});
  const SequenceId sequence = pool.allocate();
  Values wanted;
  for (int step = 0; step < steps; ++step) {
    const PagedBatch batch = extend(pool, {{sequence, 1}});
    workspace.device().copy(seen.select(0, step).data(), batch.lengths.data(), 4, nullptr);
    wanted.push_back(step + 1);
  }
  CHECK(workspace.download(seen).values() == wanted);
}

TEST_CASE("page pool: bad arguments are named, and change nothing") {
  PagePool pool(runtime(), shape_with(4), small);
  const SequenceId kept = pool.allocate();
  const SequenceId empty = pool.allocate();
  const SequenceId gone = pool.allocate();
  pool.free(gone);
  const PagedBatch step = extend(pool, {{kept, 5}});
  const auto refused = [&](std::string_view words, const std::function<void()>& call) {
    check_error(ErrorCode::invalid_argument, {words}, call);
    CHECK(pool.length(kept) == 5);
    CHECK(pool.free_pages() == 2);
    CHECK(Workspace(runtime()).download(step.lengths).values() == Values{5});
  };
  refused("freed", [&] { extend(pool, {{kept, 4}, {gone, 1}}); });
  refused("freed", [&] { pool.free(gone); });
  refused("no sequence 0", [&] { std::ignore = pool.fork({}); });
  refused("twice", [&] { extend(pool, {{kept, 1}, {kept, 1}}); });
  refused("cannot grow by -1", [&] { extend(pool, {{kept, -1}}); });
  refused("max_length is 10", [&] { extend(pool, {{kept, 6}}); });
  refused("max_tokens is 8", [&] { extend(pool, {{kept, 5}, {empty, 4}}); });
  refused("max_batch is 3", [&] { extend(pool, {{kept}, {kept}, {kept}, {kept}}); });
  refused("truncated to 6", [&] { pool.truncate(kept, 6); });
  const auto keep = [&](int drafts, const std::vector<int>& accepted) {
    pool.keep_branches(std::array{Branch{kept, drafts, accepted}, Branch{empty}});
  };
  refused("6 of them cannot be drafts", [&] { keep(6, {}); });
  refused("-1 of them cannot be drafts", [&] { keep(-1, {}); });
  refused("cannot accept draft 3", [&] { keep(3, {1, 3}); });
  refused("cannot accept draft -1", [&] { keep(3, {-1}); });
  refused("1 follows 1", [&] { keep(3, {1, 1}); });
  refused("freed", [&] { pool.keep_branches(std::array{Branch{kept, 2}, Branch{gone}}); });
  refused("twice", [&] { pool.keep_branches(std::array{Branch{kept, 2}, Branch{kept}}); });
  refused("sliding_window", [] { PagePool(runtime(), shape_with(4), {1, 4, 10, 1, 1, -1}); });
  refused("no layer 1", [&] { std::ignore = pool.cache(1); });
  refused("not 4 and 1", [&] { std::ignore = pool.padded_batch(4, 1); });
  refused("max_batch must be", [] { PagePool(runtime(), shape_with(4), {1, 4, 10}); });
  refused("page_size", [] { PagePool(runtime(), shape_with(0), small); });
  check_error(ErrorCode::unsupported, {"more slots"},
              [] { PagePool(runtime(), shape_with(4), {1, 1 << 30, 1, 1, 1}); });
}

TEST_CASE("page pool: branches accept at most max_tokens drafts in one call") {
  PagePool pool(runtime(), shape_with(4),
                {.pages = 1, .max_length = 4, .max_batch = 1, .max_tokens = 2});
  const SequenceId sequence = pool.allocate();
  extend(pool, {{sequence, 2}});
  extend(pool, {{sequence, 2}});
  check_error(ErrorCode::invalid_argument, {"3 accepted drafts", "max_tokens is 2"},
              [&] { pool.keep_branches(std::array{Branch{sequence, 4, std::array{1, 2, 3}}}); });
  pool.keep_branches(std::array{Branch{sequence, 4, std::array{1, 3}}});
  CHECK(pool.length(sequence) == 2);
}

TEST_CASE("page pool: a step cannot begin in a capture" * doctest::test_suite("host")) {
  Runtime capturing(interpreter().options());
  pretend_gpu(capturing, [](const jit::KernelSpec& /*spec*/) { return 1; });
  PagePool pool(capturing, shape_with(4), small);
  const SequenceId sequence = pool.allocate();
  std::ignore = Workspace(capturing).device().capture([&](Stream /*stream*/) {
    check_error(ErrorCode::invalid_argument, {"padded_batch"}, [&] { extend(pool, {{sequence}}); });
    check_error(ErrorCode::invalid_argument, {"between replays"}, [&] { pool.keep_branches({}); });
  });
  CHECK(pool.length(sequence) == 0);
}

}  // namespace
}  // namespace nereid::test
