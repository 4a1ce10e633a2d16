#include <algorithm>
#include <cmath>
#include <numeric>

#include "operations/paged/operation.hpp"
#include "operations/trials/catalog.hpp"
#include "operations/trials/reference.hpp"
#include "tests/operations/paged_support.hpp"
#include "tools/nereid/workload_figures.hpp"

namespace nereid::test {
namespace {

constexpr std::size_t row_elements = std::size_t{4} * 64;

void on_every_path(const std::vector<PagedRequest>& requests,
                   const std::function<void(PagedCall&)>& test) {
  for (const Path path : paged_paths()) {
    for (Runtime* each : {&runtime(), &narrow_runtime()}) {
      INFO(name_of(path));
      PagedCall call(*each, requests);
      call.args.config = config_of(path);
      test(call);
    }
  }
}

TEST_CASE("stale slots and unused table entries do no harm") {
  on_every_path({{1, 1}, {1, 15}, {1, 16}, {1, 0}, {1, 333}}, &PagedCall::run_and_check);
  on_every_path({{1, 17}, {4, 100}, {35, 103}, {0, 50}, {200, 200}, {9, 5}},
                &PagedCall::run_and_check);
}

TEST_CASE("a short sequence beside a long one returns its only value") {
  on_every_path({{1, 1}, {1, 40000}}, [](PagedCall& call) {
    call.run_and_check();
    CHECK(
        call.workspace.download(call.args.out.select(0, 0).select(0, 3)).values() ==
        call.workspace.download(call.args.cache.v.select(0, 0).select(0, 0).select(0, 0)).values());
  });
}

TEST_CASE("max_queries changes the kernel, and a false one does not change the result") {
  on_every_path({{4, 700}, {0, 9}, {1, 33}, {70, 90}}, [](PagedCall& call) {
    for (const int most : {4, 70}) {
      call.args.max_queries = most;
      CHECK((choice_for(call.plan, call.args).kernel.constants.find("MIXED=0") !=
             std::string::npos) == (most == 4));
      call.run_and_check();
    }
  });
}

TEST_CASE("a batch may have more sequences than the search takes in two steps") {
  std::vector<PagedRequest> requests(1100);
  for (int i = 0; i < 1100; ++i) requests[i] = {i % 97 == 0 ? 0 : 1, i * 7 % 40};
  PagedCall(runtime(), requests).run_and_check();
}

TEST_CASE("DeepSeek's MLA values are the first columns of its keys") {
  Workspace tensors(runtime());
  PagedPlan plan(runtime(), {.q_heads = 16, .kv_heads = 1, .head_dim = 576, .value_dim = 512});
  const Tensor pool = tensors.poisoned(Dtype::bf16, {4, 1, 16, 576});
  const Tensor tokens = tensors.normal(Dtype::bf16, {50, 1, 576});
  std::vector<double> slots(50);
  std::iota(slots.begin(), slots.end(), 0);
  AppendArgs fill{.k = tokens,
                  .v = tokens.slice(2, 0, 512),
                  .cache = {pool, pool.slice(3, 0, 512)},
                  .slots = tensors.filled(Dtype::i32, {50}, slots)};
  append(plan, fill);
  CHECK(tensors.download(pool.select(0, 1)).values() ==
        tensors.download(tokens.slice(0, 16, 32)).values());

  const PagedArgs args{.q = tensors.normal(Dtype::bf16, {2, 16, 576}),
                       .cache = fill.cache,
                       .block_table = tensors.filled(Dtype::i32, {2, 4}, std::span(slots).first(4)),
                       .lengths = tensors.filled(Dtype::i32, {2}, std::array{50.0, 7.0}),
                       .out = tensors.poisoned(Dtype::bf16, {2, 16, 512}),
                       .lse = tensors.poisoned(Dtype::f32, {2, 16})};
  paged_attention(plan, args);
  check_accuracy(compare(tensors, args, reference_for(tensors, args)));

  fill.v = tensors.normal(Dtype::bf16, {50, 1, 512});
  check_error(ErrorCode::invalid_argument, {"same memory"}, [&] { append(plan, fill); });
}

TEST_CASE("every way of partitioning a batch is right") {
  RuntimeOptions few = options();
  few.max_multiprocessors = 6;
  Runtime narrow(few);
  const auto check = [&](const std::string& sequences, int q_heads = 32, int kv_heads = 8,
                         int page_size = 16) {
    INFO(sequences, " with ", kv_heads, " KV heads");
    const Workload workload{.op = "paged",
                            .q_heads = q_heads,
                            .kv_heads = kv_heads,
                            .head_dim = 64,
                            .page_size = page_size,
                            .sequences = parse_sequences(sequences)};
    check_accuracy(catalog_entry("paged").trial(narrow, workload, nullptr)->check(nullptr));
  };
  // Even: whole ranges, with 8, 4, 2 and 1 heads per block, and with padding.
  for (const char* sequences : {"6x1:50", "3x1:50", "3x1:90 6x1:85", "2x1:70"}) check(sequences);
  // Long enough for the warps to go in step, over one range and over two.
  for (const char* sequences : {"6x1:1030", "2x1:1100 1x1:1080"}) check(sequences);
  // Uneven: short ranges of several heads that two blocks split, beside long ones that several do.
  for (const char* sequences : {"1x1:900 9x1:40 2x1:300", "7x1:130 1x1:1 33x1:20 1x1:700"})
    check(sequences);
  // These counts of heads go side by side in runs of several widths.
  for (const int kv_heads : {3, 5, 7, 10}) {
    for (const char* sequences : {"5x1:170", "1x1:500 9x1:40 2x1:130", "2x5:200 3x1:90"})
      check(sequences, 4 * kv_heads, kv_heads);
  }
  // With 128 bytes of a head in each page, uneven ranges go in step too.
  check("2x1:4500 3x1:900", 5, 5, 1);
  // Two query tiles of one KV head side by side, the second part empty.
  check("3x5:100");
  // The prefill blocks decode short shares too.
  check("1x64:1900 10x1:1100", 8);
}

TEST_CASE("clusters of every size are right" * needs_hopper()) {
  // Fewer sequences get larger clusters. The short one leaves most of its blocks with no keys.
  RuntimeOptions few = options();
  few.max_multiprocessors = 24;
  Runtime narrow(few);
  for (const int sequences : {3, 4, 6, 8, 12, 24}) {
    INFO(sequences, " sequences");
    std::vector<PagedRequest> requests(sequences, {1, 283});
    requests.back().keys = 5;
    PagedCall call(narrow, requests);
    const Config clustered = {{{"CLUSTERED", 1}, {"BLOCK_WIDTH", 16}}, 4};
    call.args.config = &clustered;
    call.run_and_check();
  }
}

TEST_CASE("of any width of head, a few sequences get clusters and very many do not" *
          doctest::test_suite("host")) {
  const CatalogEntry& paged = catalog_entry("paged");
  for (const int head_dim : {64, 128, 192, 256}) {
    Key key = paged.keys({.op = "paged", .head_dim = head_dim, .sequences = {{1, 1}}}, {}).front();
    const auto clustered = [&](int heads, int keys) {
      key.set_size(0, heads);
      key.set_size(1, keys);
      return paged.operation->default_config(key, Chip::named("sm_90a"))["CLUSTERED"];
    };
    CHECK(clustered(2, 256) == 1);
    CHECK(clustered(1 << 16, 1) == 0);
  }
}

TEST_CASE("a runtime that keeps to a few multiprocessors launches no block for each head") {
  PagedCall call(narrow_runtime(), std::vector<PagedRequest>(8, {1, 20}));
  call.args.query_offsets = {};
  CHECK(choice_for(call.plan, call.args).config["CLUSTERED"] == 0);
}

TEST_CASE("a plan serves prefills with static scheduling, and those with dynamic") {
  on_every_path({{40, 40}, {300, 300}, {1, 500}}, [](PagedCall& call) {
    const PagedArgs all = call.args;
    for (const int sequences : {1, 2, 1, 3, 2}) {
      const int queries = std::array{0, 40, 340, 341}.at(sequences);
      call.args.q = all.q.slice(0, 0, queries);
      call.args.out = all.out.slice(0, 0, queries);
      call.args.lse = all.lse.slice(0, 0, queries);
      call.args.block_table = all.block_table.slice(0, 0, sequences);
      call.args.lengths = all.lengths.slice(0, 0, sequences);
      call.args.query_offsets = all.query_offsets.slice(0, 0, sequences + 1);
      call.run_and_check();
    }
  });
}

TEST_CASE("blocks share the keys of a few long query tiles") {
  // The short prompt leaves some parts with no keys.
  const std::vector<PagedRequest> requests = {{150, 6000}, {1, 700}, {140, 140}, {1, 0}};
  for (const Path path : paged_paths()) {
    INFO(name_of(path));
    PagedCall call(runtime(), requests);
    PagedCall whole(narrow_runtime(), requests);
    call.args.config = whole.args.config = config_of(path);
    call.run_and_check();
    const std::vector<double> split = call.run();
    CHECK(call.run() == split);
    // A split shows in the rounding.
    const std::vector<double> unsplit = whole.run();
    CHECK(!std::equal(split.begin(), split.begin() + 150 * row_elements, unsplit.begin()));

    call.args.scoring.window.left = 4000;
    call.args.scoring.sinks = call.workspace.normal(Dtype::f32, {4});
    const AttentionReference reference = reference_for(call.workspace, call.args);
    const Tensor table = call.args.block_table.select(0, 0);
    call.set(table.slice(0, 0, 115), std::vector<double>(115, -1));
    call.run();
    check_accuracy(compare(call.workspace, call.args, reference));
    call.plan.check();

    call.set(table.slice(0, 200, 201), {-1});
    call.run();
    CHECK(call.nans_in_rows(0, 150) == 150 * row_elements);
    CHECK(call.nans_in_rows(150, 292) == 0);
  }
}

TEST_CASE("pages that have left a window may be freed") {
  on_every_path({{1, 300}, {40, 300}}, [](PagedCall& call) {
    call.args.scoring.window.left = 50;
    const AttentionReference reference = reference_for(call.workspace, call.args);
    call.set(call.args.block_table.select(0, 0).slice(0, 0, 15), std::vector<double>(15, -1));
    call.set(call.args.block_table.select(0, 1).slice(0, 0, 13), std::vector<double>(13, -1));
    call.run();
    check_accuracy(compare(call.workspace, call.args, reference));
    call.plan.check();
  });
}

TEST_CASE("pages more than 2^31 elements into the pool are like the first") {
  constexpr std::int64_t page_elements = std::int64_t{16} * 64;
  constexpr std::int64_t far = (std::int64_t{1} << 31) / page_elements + 5;
  on_every_path({{1, 16}, {20, 32}}, [&](PagedCall& call) {
    const std::vector<double> near = call.run();
    const auto memory =
        call.workspace.device().allocate(2 * (far + 6) * page_elements, jit::Placement::device);
    const Tensor pages(memory.get(), Dtype::bf16, {far + 6, 1, 16, 64});
    call.workspace.copy(pages.slice(0, far, far + 3), call.args.cache.k.slice(0, 0, 3));
    call.workspace.copy(pages.slice(0, far + 3, far + 6), call.args.cache.v.slice(0, 0, 3));
    call.args.cache = {pages.slice(0, 0, far + 3), pages.slice(0, 3, far + 6)};
    call.set(call.args.block_table, {far, -1, -1, -1, far + 1, far + 2, -1, -1});
    CHECK(call.run() == near);
  });
}

TEST_CASE("an invalid page id or length gives NaN for its sequence alone, and is reported once") {
  for (const int queries : {1, 40}) {
    const auto check_fault = [&](PagedCall& call, std::string_view cause) {
      call.run();
      CHECK(call.nans_in_rows(0, 1) == 0);
      CHECK(call.nans_in_rows(1, 1 + queries) == queries * row_elements);
      CHECK(call.nans_in_rows(1 + queries, 2 + queries) == 0);
      check_error(ErrorCode::invalid_argument, {cause}, [&] { call.plan.check(); });
      CHECK_NOTHROW(call.plan.check());
    };
    on_every_path({{1, 50}, {queries, 500}, {1, 50}}, [&](PagedCall& call) {
      for (const double page : {-1.0, 2e9, static_cast<double>(call.args.cache.k.size(0))}) {
        call.set(call.args.block_table.select(0, 1).slice(0, 3, 4), {page});
        check_fault(call, "page id");
      }
      for (const double length : {-1.0, 600.0, 2147483647.0}) {
        call.set(call.args.lengths, {50, length, 50});
        check_fault(call, "length");
      }
    });
  }
}

TEST_CASE("drafts whose query tiles share their key tiles all learn of a page id out of range") {
  on_every_path(std::vector<PagedRequest>(9, {8, 700}), [](PagedCall& call) {
    call.args.max_queries = 8;
    call.run_and_check();
    for (const int entry : {2, 3}) {  // Each is loaded by one of the two warps.
      const Tensor page = call.args.block_table.select(0, 1).slice(0, entry, entry + 1);
      const std::vector<double> right = call.workspace.download(page).values();
      call.set(page, {-1});
      call.run();
      CHECK(call.nans_in_rows(8, 16) == 8 * row_elements);
      CHECK(call.nans_in_rows(0, 72) == 8 * row_elements);
      check_error(ErrorCode::invalid_argument, {"page id"}, [&] { call.plan.check(); });
      call.set(page, right);
    }
  });
}

TEST_CASE("CSR offsets and query offsets out of range touch no other memory") {
  on_every_path({{1, 20}, {1, 20}, {40, 40}}, [](PagedCall& call) {
    call.args.block_table =
        call.workspace.filled(Dtype::i32, {7}, std::array{0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0});
    call.args.page_offsets = call.workspace.filled(Dtype::i32, {4}, std::array{0.0, 2.0, 4.0, 7.0});
    call.run_and_check();
    call.set(call.args.page_offsets, {0, 2, 2e9, -7});
    call.set(call.args.query_offsets, {0, 1, 2, 2e9});
    call.run();
    CHECK(call.nans_in_rows(0, 1) == 0);
    CHECK(call.nans_in_rows(1, 42) == 41 * row_elements);
    check_error(ErrorCode::invalid_argument, {"length"}, [&] { call.plan.check(); });
  });
}

TEST_CASE("a CSR table is keyed on the longest sequence that it can hold") {
  PagedCall call(runtime(), std::vector<PagedRequest>(8, {1, 20}));
  call.args.block_table = call.workspace.filled(Dtype::i32, {512}, {});
  call.args.page_offsets = call.workspace.filled(Dtype::i32, {9}, {});
  CHECK(key_of(call.plan, call.args).number("keys") == 512 * 16);
}

TEST_CASE("a tree mask hides the other branches") {
  on_every_path({{4, 4}, {12, 140}, {70, 90}}, [](PagedCall& call) {
    std::vector<double> tree = {0b1, 0b11, 0b101, 0b1011};
    for (int query = 0; query < 12; ++query) tree.push_back(1 | 1 << query);
    tree.resize(86, -1);
    call.args.tree_mask = call.workspace.filled(Dtype::i64, {86}, tree);
    call.run_and_check();

    // With equal scores, the third query averages its root's value and its own.
    call.workspace.copy(call.args.q, call.workspace.filled(Dtype::bf16, {86, 4, 64}, {}));
    const HostTensor values = call.workspace.download(call.args.cache.v);
    CHECK(call.run()[2 * row_elements] ==
          doctest::Approx((values.at({0, 0, 0, 0}) + values.at({0, 0, 2, 0})) / 2).epsilon(0.01));
  });
}

TEST_CASE("batch invariance gives a sequence the same bits in any batch") {
  const std::vector<PagedRequest> requests = {{1, 3000}, {3, 700}, {50, 400}, {1, 20}, {1, 5000}};
  on_every_path(requests, [&](PagedCall& call) {
    call.args.batch_invariant = true;
    call.run_and_check();
    const std::vector<double> together = call.run();
    const PagedArgs all = call.args;
    for (int index = 0, first = 0; index < std::ssize(requests);
         first += requests[index++].queries) {
      const int queries = requests[index].queries;
      call.args.q = all.q.slice(0, first, first + queries);
      call.args.out = all.out.slice(0, 0, queries);
      call.args.lse = all.lse.slice(0, 0, queries);
      call.args.block_table = all.block_table.slice(0, index, index + 1);
      call.args.lengths = all.lengths.slice(0, index, index + 1);
      call.args.query_offsets =
          queries == 1 ? Tensor()
                       : call.workspace.filled(Dtype::i32, {2}, std::array{0.0, 1.0 * queries});
      CHECK(std::ranges::equal(
          call.run(), std::span(together).subspan(first * row_elements, queries * row_elements)));
    }
  });
}

TEST_CASE("a cache's scale applies in decode, prefill and mixed batches") {
  for (const Dtype dtype : {Dtype::e4m3, Dtype::i8}) {
    for (const auto& requests :
         {std::vector<PagedRequest>{{1, 90}}, {{60, 90}}, {{1, 90}, {60, 90}}}) {
      PagedCall call(runtime(), requests);
      const Workspace::Shape pool = {call.args.cache.k.size(0), 1, 16, 64};
      call.args.cache = {call.workspace.filled(dtype, pool, std::array{1.0}),
                         call.workspace.filled(dtype, pool, std::array{2.0})};
      call.args.scales.v = call.workspace.filled(Dtype::f32, {1}, std::array{0.25});
      call.plan = PagedPlan(runtime(), {Dtype::bf16, 4, 1, 64, 16, dtype});
      CHECK(std::ranges::count(call.run(), 0.5) == call.args.out.elements());
    }
  }
}

TEST_CASE("bf16 queries keep the tiny probabilities of an 8-bit cache") {
  for (const int queries : {1, 40}) {
    // The first key outweighs all others by e^24, and its value is 0.
    PagedCall call(narrow_runtime(), {{queries, 2048}});
    std::vector<double> keys(call.args.cache.k.elements(), 0);
    std::vector<double> values(keys.size(), 1);
    std::fill_n(keys.begin(), 64, 3);
    std::fill_n(values.begin(), 64, 0);
    const Workspace::Shape pool = {call.args.cache.k.size(0), 1, 16, 64};
    call.args.cache = {call.workspace.filled(Dtype::e4m3, pool, keys),
                       call.workspace.filled(Dtype::e4m3, pool, values)};
    call.args.q = call.workspace.filled(Dtype::bf16, {queries, 4, 64}, std::array{1.0});
    call.plan = PagedPlan(narrow_runtime(), {Dtype::bf16, 4, 1, 64, 16, Dtype::e4m3});
    CHECK(call.run().back() / (2047 * std::exp(-24.0)) == doctest::Approx(1).epsilon(0.01));
  }
}

TEST_CASE("a graph that was captured at length 16 gives the eager bits at 30,000" * needs_gpu()) {
  for (const int queries : {1, 16}) {
    PagedCall call(runtime(), {{1, 30000}, {queries, 30000}});
    const std::vector<double> eager = call.run();
    call.set(call.args.lengths, {16, 16});
    const auto replay = call.workspace.device().capture(
        [&](Stream stream) { paged_attention(call.plan, call.args, stream); });
    replay();
    call.set(call.args.lengths, {30000, 30000});
    replay();
    CHECK(call.workspace.download(call.args.out).values() == eager);
  }
}

TEST_CASE("prepare covers every paged call that its shape allows for") {
  RuntimeOptions strict = options();
  strict.require_prepared = true;
  Runtime prepared(strict);
  PagedShape shape = PagedCall::shape;
  shape.ragged = true;
  CHECK(prepare(prepared, shape, {64, 4096}) <= std::size_t{64} << 20);
  for (const int queries : {1, 30}) {
    PagedCall call(prepared, {{1, 900}, {queries, 70}});
    call.run_and_check();
    call.args.max_queries = 1;
    call.run_and_check();
    find_shared_prefixes(call.plan, call.args);
    call.args.shared_prefixes = true;
    call.run_and_check();
    call.args.scoring.soft_cap = 3;
    check_error(ErrorCode::not_prepared, {"SOFT_CAP=1", "prepare"}, [&] { call.run(); });
  }
}

TEST_CASE("a batch is refused if one block's tiles could not be counted") {
  PagedPlan plan(narrow_runtime(), {.q_heads = 8, .kv_heads = 8, .head_dim = 64});
  Workspace tensors(narrow_runtime());
  const Tensor pool = tensors.poisoned(Dtype::bf16, {1, 8, 16, 64});
  const Tensor row = tensors.filled(Dtype::i32, {65536}, {});
  check_error(ErrorCode::unsupported, {"[4096, 65536]", "split the call"}, [&] {
    paged_attention(plan, {.q = tensors.poisoned(Dtype::bf16, {4096, 8, 64}),
                           .cache = {pool, pool},
                           .block_table = Tensor(row.data(), Dtype::i32, {4096, 65536}, {0, 1}),
                           .lengths = row.slice(0, 0, 4096),
                           .out = tensors.poisoned(Dtype::bf16, {4096, 8, 64})});
  });
}

TEST_CASE("a wrong paged call names the cause and writes nothing") {
  PagedCall call(runtime(), {{1, 20}, {1, 40}});
  const auto refused = [&](std::initializer_list<std::string_view> words,
                           const std::function<void(PagedArgs&)>& spoil) {
    PagedArgs args = call.args;
    spoil(args);
    check_error(ErrorCode::invalid_argument, words, [&] { paged_attention(call.plan, args); });
  };
  refused({"q must be", "[2, 4, 64]"}, [](auto& args) { args.q = args.q.slice(0, 0, 1); });
  refused({"cache.k must be", "page_size"},
          [](auto& args) { args.cache.k = args.cache.k.transpose(1, 2); });
  refused({"block_table must be", "[2, *]"}, [](auto& args) { args.block_table = args.lengths; });
  refused({"lengths must be i32 or i64"},
          [&](auto& args) { args.lengths = call.workspace.filled(Dtype::f32, {2}, {}); });
  refused({"query_offsets must be", "[3]"}, [](auto& args) { args.query_offsets = args.lengths; });
  refused({"max_queries"}, [](auto& args) { args.max_queries = -1; });
  refused({"tree_mask needs"},
          [&](auto& args) { args.tree_mask = call.workspace.filled(Dtype::i64, {2}, {}); });
  refused({"find_shared_prefixes"}, [](auto& args) { args.shared_prefixes = true; });
  refused({"batch_invariant"},
          [](auto& args) { args.shared_prefixes = args.batch_invariant = true; });
  const Config odd = {{{"BLOCK_WIDTH", 24}}};
  refused({"BLOCK_WIDTH must be a power of two"}, [&](auto& args) { args.config = &odd; });
  CHECK(call.nans_in_rows(0, 2) == 2 * row_elements);

  PagedPlan plain(runtime(), {Dtype::bf16, 4, 1, 64});
  check_error(ErrorCode::invalid_argument, {"shape has shared_prefixes"},
              [&] { find_shared_prefixes(plain, call.args); });
  check_error(ErrorCode::invalid_argument, {"page_size"},
              [] { PagedPlan(runtime(), {Dtype::bf16, 4, 1, 64, 0}); });
}

}  // namespace
}  // namespace nereid::test
