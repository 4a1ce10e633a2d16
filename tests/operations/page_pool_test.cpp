// The page pool, against a model that keeps each sequence's tokens and the identity of its pages.
#include <algorithm>
#include <array>
#include <map>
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
  struct Sequence {
    Values tokens;
    std::vector<int> pages;
  };

  [[nodiscard]] int pages_in_use() const {
    std::set<int> names;
    for (const auto& [id, sequence] : sequences)
      names.insert(sequence.pages.begin(), sequence.pages.end());
    return static_cast<int>(names.size());
  }

  /// Gives the new token.
  double add_token(SequenceId id) {
    Sequence& sequence = sequences.at(id);
    const auto shares_last_page = [&](const auto& other) {
      return other.first != id &&
             std::ranges::count(other.second.pages, sequence.pages.back()) != 0;
    };
    if (sequence.tokens.size() % page_size == 0) {
      sequence.pages.push_back(++last_name);
    } else if (std::ranges::any_of(sequences, shares_last_page)) {
      sequence.pages.back() = ++last_name;
    }
    return sequence.tokens.emplace_back(++last_name);
  }

  void truncate(SequenceId id, int length) {
    sequences.at(id).tokens.resize(length);
    sequences.at(id).pages.resize(hw::ceil_div(length, page_size));
  }

  int page_size;
  std::map<SequenceId, Sequence> sequences{};
  int last_name = 0;
};

/// Does the same random things to a pool and to the model.
class RandomEngine {
 public:
  RandomEngine(int page_size, unsigned seed)
      : shape_(shape_with(page_size)), random_(seed), model_{page_size} {}

  void act() {
    const int choice = below(10);
    if (model_.sequences.empty() || (choice == 0 && has_room())) {
      model_.sequences[pool_.allocate()];
    } else if (choice < 3 && has_room()) {
      const SequenceId parent = any_sequence();
      model_.sequences[pool_.fork(parent)] = model_.sequences.at(parent);
    } else if (choice == 3) {
      const SequenceId id = any_sequence();
      const int length = below(pool_.length(id) + 1);
      pool_.truncate(id, length);
      model_.truncate(id, length);
    } else if (choice == 4) {
      const SequenceId id = any_sequence();
      pool_.free(id);
      model_.sequences.erase(id);
    } else {
      step();
    }
    REQUIRE(pool_.free_pages() == size_.pages - model_.pages_in_use());
    check_contents();
  }

  void finish() {
    CHECK(refusals_ > 0);
    for (const auto& [id, sequence] : model_.sequences) pool_.free(id);
    CHECK(pool_.free_pages() == size_.pages);
    CHECK_NOTHROW(plan_.check());
  }

 private:
  int below(int bound) { return static_cast<int>(random_() % bound); }
  [[nodiscard]] bool has_room() const { return std::ssize(model_.sequences) < size_.max_batch; }
  SequenceId any_sequence() {
    return std::next(model_.sequences.begin(), below(static_cast<int>(model_.sequences.size())))
        ->first;
  }
  static double element(double token, int layer, bool is_value) {
    return 4 * token + 2 * layer + (is_value ? 1 : 0);
  }

  void step() {
    Model next = model_;
    std::vector<Extension> batch;
    Values tokens;
    Values positions;
    Values offsets = {0};
    for (const auto& [id, sequence] : model_.sequences) {
      if (below(3) == 0) continue;
      batch.push_back({id, below(shape_.page_size + 2)});
      for (int i = 0; i < batch.back().tokens; ++i) {
        positions.push_back(static_cast<double>(sequence.tokens.size() + i));
        tokens.push_back(next.add_token(id));
      }
      offsets.push_back(static_cast<double>(tokens.size()));
    }
    REQUIRE(pool_.pages_needed(batch) == next.pages_in_use() - model_.pages_in_use());
    if (next.pages_in_use() > size_.pages) {
      ++refusals_;
      return check_error(ErrorCode::pool_full, {"more pages"}, [&] { pool_.extend(batch); });
    }
    model_ = next;
    const PagedBatch step = pool_.extend(batch);
    Workspace workspace(runtime());
    REQUIRE(workspace.download(step.positions).values() == positions);
    REQUIRE(workspace.download(step.query_offsets).values() == offsets);
    for (int layer = 0; layer < size_.layers; ++layer) {
      const auto rows = [&](int dim, bool is_value) {
        Values all;
        for (const double token : tokens)
          all.insert(all.end(), 2 * dim, element(token, layer, is_value));
        return workspace.filled(Dtype::f32, {std::ssize(tokens), 2, dim}, all);
      };
      append(plan_, {rows(8, false), rows(16, true), pool_.cache(layer), step.slots});
    }
    runtime().synchronize();
  }

  /// Reads every sequence as attention would, so a write that a fork can see shows here.
  void check_contents() {
    std::vector<Extension> all;
    all.reserve(model_.sequences.size());
    for (const auto& [id, sequence] : model_.sequences) all.push_back({id, 0});
    const PagedBatch batch = pool_.extend(all);
    const Workspace workspace(runtime());
    const Values lengths = workspace.download(batch.lengths).values();
    const Values starts = workspace.download(batch.page_offsets).values();
    const Values table = workspace.download(batch.block_table).values();
    for (int half = 0; half < 2 * size_.layers; ++half) {
      const bool is_value = half % 2 == 1;
      const PagedCache cache = pool_.cache(half / 2);
      const HostTensor stored = workspace.download(is_value ? cache.v : cache.k);
      for (std::size_t row = 0; row < all.size(); ++row) {
        Values wanted;
        for (const double token : model_.sequences.at(all[row].sequence).tokens)
          wanted.insert(wanted.end(), 2, element(token, half / 2, is_value));
        Values got;
        for (int at = 0; at < lengths[row]; ++at) {
          const auto page =
              static_cast<int>(table.at(static_cast<int>(starts[row]) + at / shape_.page_size));
          got.push_back(stored.at({page, 0, at % shape_.page_size, 0}));
          got.push_back(stored.at({page, 1, at % shape_.page_size, stored.size(3) - 1}));
        }
        REQUIRE(got == wanted);
      }
    }
  }

  PagedShape shape_;
  PagePoolSize size_{.layers = 2, .pages = 12, .max_length = 999, .max_batch = 6, .max_tokens = 60};
  PagePool pool_{runtime(), shape_, size_};
  PagedPlan plan_{runtime(), shape_};
  std::mt19937 random_;
  Model model_;
  int refusals_ = 0;
};

TEST_CASE("page pool: random use agrees with the model, and forks never see each other's writes") {
  for (const int page_size : {1, 3, 8}) {
    for (unsigned seed = 1; seed <= 3; ++seed) {
      RandomEngine engine(page_size, seed);
      for (int action = 0; action < 200; ++action) {
        INFO("page size ", page_size, ", seed ", seed, ", action ", action);
        engine.act();
      }
      engine.finish();
    }
  }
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
  refused("no layer 1", [&] { std::ignore = pool.cache(1); });
  refused("not 4 and 1", [&] { std::ignore = pool.padded_batch(4, 1); });
  refused("max_batch must be", [] { PagePool(runtime(), shape_with(4), {1, 4, 10}); });
  refused("page_size", [] { PagePool(runtime(), shape_with(0), small); });
  check_error(ErrorCode::unsupported, {"more slots"},
              [] { PagePool(runtime(), shape_with(4), {1, 1 << 30, 1, 1, 1}); });
}

TEST_CASE("page pool: a step cannot begin in a capture" * doctest::test_suite("host")) {
  Runtime capturing(interpreter().options());
  pretend_gpu(capturing, [](const jit::KernelSpec& /*spec*/) { return 1; });
  PagePool pool(capturing, shape_with(4), small);
  const SequenceId sequence = pool.allocate();
  std::ignore = Workspace(capturing).device().capture([&](Stream /*stream*/) {
    check_error(ErrorCode::invalid_argument, {"padded_batch"}, [&] { extend(pool, {{sequence}}); });
  });
  CHECK(pool.length(sequence) == 0);
}

}  // namespace
}  // namespace nereid::test
