// Drafts of speculative decoding.
#include <algorithm>
#include <cmath>
#include <random>

#include "operations/trials/reference.hpp"
#include "tests/operations/paged_support.hpp"

namespace nereid::test {
namespace {

Tensor uploaded(PagedCall& call, const std::vector<std::uint64_t>& words) {
  std::vector<double> halves;  // A double cannot hold a whole word.
  for (const std::uint64_t word : words) {
    for (const int shift : {0, 32}) halves.push_back(static_cast<std::int32_t>(word >> shift));
  }
  const Tensor stored = call.workspace.filled(Dtype::i32, {std::ssize(halves)}, halves);
  return {stored.data(), Dtype::i64, {std::ssize(words)}};
}

/// Each draft has a random earlier one as its parent. Longer chunks get zeros.
Tensor random_trees(PagedCall& call, const std::vector<PagedRequest>& requests) {
  std::mt19937 random(requests.size());
  std::vector<std::uint64_t> words;
  for (const PagedRequest& request : requests) {
    const std::size_t root = words.size();
    for (int draft = 0; draft < request.queries; ++draft) {
      const std::uint64_t parent = draft == 0 ? 0 : words[root + random() % draft];
      words.push_back(request.queries <= 64 ? parent | std::uint64_t{1} << draft : 0);
    }
  }
  return uploaded(call, words);
}

TEST_CASE("a window counts a draft's position by its depth") {
  for (const Path path : paged_paths()) {
    INFO(name_of(path));
    PagedCall call(runtime(), {{3, 3}});
    std::vector<double> values(64, 2);
    values.resize(std::size_t{16} * 64);
    call.args.cache.v = call.workspace.filled(Dtype::bf16, {2, 1, 16, 64}, values);
    call.args.q = call.workspace.filled(Dtype::bf16, {3, 4, 64}, std::array{0.0});
    call.args.tree_mask = call.workspace.filled(Dtype::i64, {3}, std::array{1.0, 3.0, 5.0});
    call.args.scoring.window = {1, -1};
    call.args.max_queries = 3;
    call.args.config = config_of(path);
    call.run_and_check();
    CHECK(call.workspace.download(call.args.out.select(1, 0).select(1, 0)).values() ==
          std::vector{2.0, 1.0, 1.0});
  }
}

TEST_CASE(
    "random trees match float64 under a window and ALiBi, and under functions that do the same") {
  const std::vector<PagedRequest> requests = {{5, 5},   {8, 300}, {64, 190},
                                              {70, 90}, {1, 40},  {33, 33}};
  const ScoreFunction same({.range = "return {position - left(0), position + 1};",
                            .score = "return score - 0.25f * abs(position - key);",
                            .tensors = {{"left", Dtype::i32, 1}}});
  for (Runtime* each : {&runtime(), &narrow_runtime()}) {
    PagedCall call(*each, requests);
    call.args.tree_mask = random_trees(call, requests);
    for (const int left : {0, 1, 3, 17, 500}) {
      INFO(left);
      call.args.scoring = {.alibi_slopes = call.workspace.filled(Dtype::f32, {4}, std::array{0.25}),
                           .window = {left, -1}};
      const AttentionReference reference = reference_for(call.workspace, call.args);
      call.run();
      check_accuracy(compare(call.workspace, call.args, reference));

      const Tensor width = call.workspace.filled(Dtype::i32, {1}, std::array{1.0 * left});
      call.args.scoring = {.function = &same, .function_tensors = {&width, 1}};
      call.run();
      check_accuracy(compare(call.workspace, call.args, reference));
    }
  }
}

TEST_CASE("a sequence of over 64 queries is causal, and a fault if its words hide a query") {
  constexpr int queries = 70;
  constexpr std::uint64_t all = ~std::uint64_t{0};
  std::vector<std::uint64_t> chain(queries + 1, all);
  for (int query = 0; query < 64; ++query) chain[query] = all >> (63 - query);
  for (const int most : {0, 1}) {  // A false `max_queries` has the sequence decoded.
    INFO("max_queries ", most);
    PagedCall call(runtime(), {{queries, 90}, {1, 40}});
    call.args.max_queries = most;
    call.args.scoring.window.left = 30;
    const AttentionReference causal = reference_for(call.workspace, call.args);
    for (const std::uint64_t word : {all, std::uint64_t{0}, std::uint64_t{1}}) {
      std::vector words = chain;
      if (word != 1) std::fill_n(words.begin(), queries, word);
      call.args.tree_mask = uploaded(call, words);
      call.run();
      check_accuracy(compare(call.workspace, call.args, causal));
      call.plan.check();
    }
    for (const auto& [query, hidden] : {std::pair(2, 1), {63, 62}, {69, 63}}) {
      std::vector words = chain;
      words[query] ^= std::uint64_t{1} << hidden;
      call.args.tree_mask = uploaded(call, words);
      call.run();
      CHECK(call.nans_in_rows(query, query + 1) == 4 * 64);
      CHECK(call.nans_in_rows(queries, queries + 1) == 0);
      check_error(ErrorCode::invalid_argument, {"tree mask", "64"}, [&] { call.plan.check(); });
    }
  }
}

}  // namespace
}  // namespace nereid::test
