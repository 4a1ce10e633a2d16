// Head dims that are no multiple of 8. Every row lies between two NaNs, which show in the result if
// they are read, and are missed if they are written.
#include <cmath>
#include <numeric>

#include "nereid/page_pool.hpp"
#include "operations/trials/reference.hpp"
#include "tests/operations/attention_support.hpp"

namespace nereid::test {
namespace {

class FencedRows {
 public:
  explicit FencedRows(Workspace& workspace) : workspace_(workspace) {}

  Tensor make(Dtype dtype, Workspace::Shape shape, double deviation = 1) {
    const std::int64_t width = shape.back();
    shape.back() += 2;
    std::vector<double> values =
        workspace_.download(workspace_.normal(dtype, shape, deviation)).values();
    for (std::size_t first = 0; first < values.size(); first += width + 2)
      values[first] = values[first + width + 1] = NAN;
    const Tensor whole = wholes_.emplace_back(workspace_.filled(dtype, shape, values));
    return whole.slice(whole.rank() - 1, 1, width + 1);
  }

  void check_fences() const {
    for (const Tensor& whole : wholes_) {
      CHECK(workspace_.download(whole).count_nans() == whole.elements() / whole.shape().back() * 2);
    }
  }

 private:
  Workspace& workspace_;
  std::vector<Tensor> wholes_;
};

std::vector<double> counting(int first, int count) {
  std::vector<double> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

/// A prefill chunk, a decode step whose keys are split, and a row of padding.
void check_paged(const PagedShape& shape) {
  INFO(shape.head_dim, " and ", shape.value_dim);
  Workspace workspace(runtime());
  FencedRows rows(workspace);
  PagedPlan plan(runtime(), shape);
  const auto pool = [&](int dim) { return rows.make(shape.kv_dtype, {40, 1, 16, dim}); };
  const PagedCache cache = {pool(shape.head_dim), pool(shape.value_dim)};
  const AppendArgs tokens = {.k = rows.make(shape.dtype, {41, 1, shape.head_dim}),
                             .v = rows.make(shape.dtype, {41, 1, shape.value_dim}),
                             .cache = cache,
                             .slots = workspace.filled(Dtype::i32, {41}, counting(30, 41))};
  append(plan, tokens);
  check_accuracy(compare(workspace, tokens));

  const PagedArgs args = {
      .q = rows.make(shape.dtype, {42, shape.q_heads, shape.head_dim}),
      .cache = cache,
      .block_table = workspace.filled(Dtype::i32, {2, 40}, counting(0, 40)),
      .lengths = workspace.filled(Dtype::i32, {2}, std::array{70.0, 633.0}),
      .out = rows.make(shape.dtype, {42, shape.q_heads, shape.value_dim}),
      .lse = workspace.poisoned(Dtype::f32, {42, shape.q_heads}),
      .query_offsets = workspace.filled(Dtype::i32, {3}, std::array{0.0, 40.0, 41.0})};
  paged_attention(plan, args);
  check_accuracy(compare(workspace, args, reference_for(workspace, args)));
  CHECK(workspace.download(args.out.select(0, 41)).values() ==
        std::vector<double>(std::size_t{1} * shape.q_heads * shape.value_dim));
  plan.check();
  rows.check_fences();
}

TEST_CASE("any head dim: append and paged attention") {
  check_paged({Dtype::bf16, 4, 1, 59, 16, Dtype::bf16, 259});
  check_paged({Dtype::f16, 4, 1, 100, 16, Dtype::e4m3, 3});
  check_paged({Dtype::f32, 4, 1, 1, 16, Dtype::f32, 33});
}

TEST_CASE("any head dim: flash attention in f32, with scores that take the slower product") {
  Workspace workspace(runtime());
  FencedRows rows(workspace);
  FlashArgs args = {.q = rows.make(Dtype::f32, {1, 20, 1, 21}, 300),
                    .k = rows.make(Dtype::f32, {1, 150, 1, 21}, 300),
                    .v = rows.make(Dtype::f32, {1, 150, 1, 11}),
                    .out = rows.make(Dtype::f32, {1, 20, 1, 11})};
  for (const Path path : flash_paths()) {
    INFO(name_of(path));
    args.config = config_of(path);
    flash_attention(runtime(), args);
    check_accuracy(compare(workspace, args, reference_for(workspace, args)));
    rows.check_fences();
  }
}

TEST_CASE("any head dim: a pool's dense rows, through a fork, with kernels that were prepared") {
  RuntimeOptions strict = options();
  strict.require_prepared = true;
  for (const PagedShape& shape :
       {PagedShape{Dtype::f16, 2, 1, 59, 3}, PagedShape{Dtype::f32, 2, 1, 100, 3}}) {
    INFO(shape.head_dim);
    Runtime prepared(strict);
    prepare(prepared, shape, {2, 8});
    Workspace workspace(prepared);
    PagedPlan plan(prepared, shape);
    PagePool pool(prepared, shape, {.pages = 4, .max_length = 8, .max_batch = 1, .max_tokens = 4});
    const auto normal = [&](int tokens, int heads) {
      return workspace.normal(shape.dtype, {tokens, heads, shape.head_dim});
    };
    const PagedCache cache = pool.cache(0);
    const auto extend = [&](SequenceId sequence, int tokens) {
      const PagedBatch step = pool.extend(std::array{Extension{sequence, tokens}});
      append(plan,
             {.k = normal(tokens, 1), .v = normal(tokens, 1), .cache = cache, .slots = step.slots});
      return step;
    };
    const SequenceId parent = pool.allocate();
    const std::vector before = workspace.download(extend(parent, 2).block_table).integers();
    const PagedBatch step = extend(pool.fork(parent), 1);
    const auto first_two = [&](std::int64_t page) {
      return workspace.download(cache.v.select(0, page).slice(1, 0, 2)).values();
    };
    const std::int64_t copy = workspace.download(step.block_table).integers().at(0);
    CHECK(copy != before.at(0));
    CHECK(first_two(copy) == first_two(before.at(0)));

    const PagedArgs args = {.q = normal(1, 2),
                            .cache = cache,
                            .block_table = step.block_table,
                            .lengths = step.lengths,
                            .out = normal(1, 2),
                            .page_offsets = step.page_offsets};
    paged_attention(plan, args);
    check_accuracy(compare(workspace, args, reference_for(workspace, args)));
  }
}

}  // namespace
}  // namespace nereid::test
