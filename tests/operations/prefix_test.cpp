#include <algorithm>
#include <random>

#include "operations/paged/plan.hpp"
#include "operations/trials/catalog.hpp"
#include "tests/operations/paged_support.hpp"
#include "tools/nereid/workload_figures.hpp"

namespace nereid::test {
namespace {

/// Searches, checks the call that follows, and gives how many keys each sequence shares.
std::vector<int> share(PagedCall& call) {
  find_shared_prefixes(call.plan, call.args);
  call.args.shared_prefixes = true;
  for (int layer = 0; layer < 2; ++layer) call.run_and_check();

  const PagedPlan::State& state = call.plan.state();
  const auto* shares = static_cast<kernel::SharedPrefix*>(
      state.at<kernel::PrefixPlan>(state.layout.prefix_plan)->shares);
  const auto keys = call.workspace
                        .download(Tensor(shares, Dtype::i32, {call.args.lengths.size(0)},
                                         {sizeof *shares / sizeof(int)}))
                        .integers();
  return {keys.begin(), keys.end()};
}

TEST_CASE("several groups in one batch each read their prefix once") {
  const std::vector<PagedRequest> requests = {{1, 2100},          {1, 90},
                                              {1, 1500},          {1, 2300, 0, 2048},
                                              {1, 1100, 2, 1040}, {1, 2049, 0, 2048},
                                              {1, 1300, 2, 1040}, {1, 400, 0, 16}};
  for (const Path path : paged_paths()) {
    INFO(name_of(path));
    PagedCall call(narrow_runtime(), requests);
    call.args.config = config_of(path);
    CHECK(share(call) == std::vector{2048, 0, 1024, 2048, 1024, 2048, 1024, 0});
  }
}

TEST_CASE("a prefix is shared beside speculative tokens and a prefill, with the features on") {
  for (const Path path : paged_paths()) {
    INFO(name_of(path));
    PagedCall call(narrow_runtime(), {{4, 2060},
                                      {50, 2200, 0, 2048},
                                      {0, 2100, 0, 2048},
                                      {1, 2100, 0, 2048},
                                      {8, 2070, 0, 2048}});
    call.args.config = config_of(path);
    call.args.scoring = {
        .soft_cap = 4,
        .alibi_slopes = call.workspace.filled(Dtype::f32, {5, 4}, std::array{0.002, 0.001, 0.0}),
        .bias = call.workspace.normal(Dtype::bf16, {5, 1, 50, 2200}),
        .sinks = call.workspace.normal(Dtype::f32, {4}, 5)};
    CHECK(share(call) == std::vector{2048, 0, 0, 2048, 2048});
  }
}

TEST_CASE("warps that each have a KV head to themselves wait for the prefix, and do not hang") {
  const Workload workload{.op = "paged",
                          .q_heads = 16,
                          .kv_heads = 8,
                          .head_dim = 64,
                          .page_size = 16,
                          .shared_prefix = 128,
                          .sequences = parse_sequences("7x1:242")};
  const auto trial = catalog_entry("paged").trial(narrow_runtime(), workload, nullptr);
  // Which warp runs first varies.
  for (int run = 0; run < 8; ++run) check_accuracy(trial->check(nullptr));
}

TEST_CASE("a wide group wins over pairs that share only a little more") {
  std::vector<PagedRequest> requests = {{1, 1300}};
  for (int i = 1; i < 40; ++i)
    requests.push_back(i % 2 == 0 ? PagedRequest{1, 1300, 0, 1024}
                                  : PagedRequest{1, 1300, i - 1, 1152});
  PagedCall call(narrow_runtime(), requests);
  CHECK(share(call) == std::vector(40, 1024));
}

TEST_CASE("equal pages after different ones are no shared prefix") {
  PagedCall call(narrow_runtime(), {{1, 4200}, {1, 4200, 0, 4096}, {1, 4200, 0, 4096}});
  call.set(call.args.block_table.select(0, 2).slice(0, 100, 101), {3});
  CHECK(share(call) == std::vector{4096, 4096, 0});
}

TEST_CASE("a batch that shares too little, and a layer with a window, are plainly decoded") {
  PagedCall little(narrow_runtime(), {{1, 300}, {1, 300, 0, 256}, {1, 300}});
  CHECK(share(little) == std::vector{0, 0, 0});
  PagedCall windowed(narrow_runtime(), {{1, 4200}, {1, 4200, 0, 4096}});
  windowed.args.scoring.window.left = 50;
  CHECK(share(windowed) == std::vector{4096, 4096});
}

TEST_CASE("a page id out of range in a shared prefix gives NaN for its whole group") {
  PagedCall call(narrow_runtime(), {{1, 4200}, {1, 4200, 0, 4096}, {1, 30}});
  for (const int sequence : {0, 1})
    call.set(call.args.block_table.select(0, sequence).slice(0, 9, 10), {2e9});
  find_shared_prefixes(call.plan, call.args);
  call.args.shared_prefixes = true;
  call.run();
  CHECK(call.nans_in_rows(0, 2) == 2 * 4 * 64);
  CHECK(call.nans_in_rows(2, 3) == 0);
  check_error(ErrorCode::invalid_argument, {"page id"}, [&] { call.plan.check(); });
}

TEST_CASE("a group that outgrows the workspace still shares for those that fit") {
  std::vector<PagedRequest> requests(600, {7, 135, 0, 128});
  requests[0] = {7, 135};
  PagedCall call(narrow_runtime(), requests);
  CHECK(std::ranges::count(share(call), 128) == 4096 / 7);
}

TEST_CASE("an old search stays right when a leader finishes, or the batch has another size") {
  PagedCall call(narrow_runtime(), {{1, 4200}, {1, 4200, 0, 4096}, {1, 4200, 0, 4096}});
  CHECK(share(call) == std::vector(3, 4096));
  call.set(call.args.lengths, {0, 4200, 4150});
  call.run_and_check();
  for (Tensor* tensor :
       {&call.args.q, &call.args.block_table, &call.args.lengths, &call.args.out, &call.args.lse})
    *tensor = tensor->slice(0, 1, 3);
  call.run_and_check();
}

TEST_CASE("random trees of prefixes match float64") {
  std::mt19937 random(doctest::getContextOptions()->rand_seed);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  int sharing = 0;
  for (int round = 0; round < 6; ++round) {
    std::vector<PagedRequest> requests = {{1, 1000 + below(1500)}};
    for (int count = 5 + below(60); count > 0; --count) {
      const int parent = below(std::min<int>(static_cast<int>(requests.size()), 4));
      const int shared = requests[parent].keys / 256 * 256 / (1 + below(2));
      requests.push_back({round % 2 == 0 ? 1 : below(10), shared + below(400), parent, shared});
    }
    PagedCall call(round < 4 ? narrow_runtime() : runtime(), requests);
    for (const int keys : share(call)) sharing += keys != 0 ? 1 : 0;
  }
  CHECK(sharing > 20);
}

TEST_CASE(
    "a sequence whose shared pages have changed since the search gives NaN, and is reported") {
  for (const int page : {0, 77, 127}) {
    PagedCall call(narrow_runtime(), {{1, 2100}, {1, 2300, 0, 2048}, {1, 2049, 0, 2048}});
    CHECK(share(call) == std::vector{2048, 2048, 2048});
    call.set(call.args.block_table.select(0, 1).slice(0, page, page + 1), {5});
    call.run();
    CHECK(call.nans_in_rows(1, 2) == 4 * 64);
    CHECK(call.nans_in_rows(0, 3) == 4 * 64);
    check_error(ErrorCode::invalid_argument, {"find_shared_prefixes"}, [&] { call.plan.check(); });
    share(call);
  }
}

}  // namespace
}  // namespace nereid::test
