#include <algorithm>
#include <cmath>

#include "autotune/runtime_state.hpp"
#include "operations/step/call.hpp"
#include "operations/trials/between_kernels.hpp"
#include "operations/trials/catalog.hpp"
#include "operations/trials/reference.hpp"
#include "tests/harness/pretend_gpu.hpp"
#include "tests/operations/paged_support.hpp"
#include "tools/nereid/workload_figures.hpp"

namespace nereid::test {
namespace {

constexpr PagedShape shape = PagedCall::shape;
constexpr int dim = shape.head_dim;

/// A paged call whose queries are new tokens, with rotary and no slots or positions.
struct Step : PagedCall {
  explicit Step(const std::vector<PagedRequest>& requests, Runtime& on = runtime())
      : PagedCall(on, requests) {
    step.k = workspace.normal(Dtype::bf16, {args.q.size(0), 1, dim});
    step.v = workspace.normal(Dtype::bf16, {args.q.size(0), 1, dim});
    step.rotary.emplace();
  }

  Tensor integers(const std::vector<double>& values) {
    return workspace.filled(Dtype::i64, {std::ssize(values)}, values);
  }

  /// Every element of a token has its value.
  Tensor tokens(const std::vector<double>& values, int heads = 1) {
    std::vector<double> all;
    for (const double value : values) all.insert(all.end(), std::size_t{1} * heads * dim, value);
    return workspace.filled(Dtype::bf16, {std::ssize(values), heads, dim}, all);
  }

  /// With queries of 0 and a past of 0, an output is the sum of the new values that it sees, over
  /// its count of keys.
  void count_values(const std::vector<double>& values) {
    args.q = tokens(std::vector(values.size(), 0.0), shape.q_heads);
    for (Tensor* pool : {&args.cache.k, &args.cache.v})
      *pool = workspace.filled(Dtype::bf16, {pool->size(0), 1, shape.page_size, dim}, {});
    step.v = tokens(values);
  }

  /// Gives each query's first output.
  std::vector<double> take() {
    step.attention = args;
    attention_step(plan, step);
    return workspace.download(args.out.select(1, 0).select(1, 0)).values();
  }

  void take_and_check() {
    take();
    check_accuracy(compare_cache(workspace, step));
    check_accuracy(compare(workspace, args, attention_reference_for(workspace, step)));
    plan.check();
  }

  /// The first element of each slot.
  [[nodiscard]] std::vector<double> slots_of(const Tensor& pool) const {
    return workspace.download(pool.select(3, 0)).values();
  }
  [[nodiscard]] std::int64_t values_written() const {
    return std::ranges::count_if(slots_of(args.cache.v), [](double value) { return value != 0; });
  }

  StepArgs step;
};

TEST_CASE("step: new tokens go behind their sequences' keys, and their queries see them") {
  Step call({{1, 16}, {2, 17}, {1, 1}});
  call.count_values({32, 16, 18, 5});
  CHECK(call.take() == std::vector<double>{2, 1, 2, 5});
  const std::vector<double> values = call.slots_of(call.args.cache.v);
  CHECK(std::array{values[15], values[31], values[32], values[48]} ==
        std::array<double, 4>{32, 16, 18, 5});
  CHECK(call.values_written() == 4);
}

TEST_CASE("step: a position is a token's index, or the past plus a draft's depth") {
  Step call({{4, 14}});
  call.step.k = call.tokens({1, 1, 1, 1});
  const auto check_positions = [&](const std::vector<double>& positions) {
    call.take_and_check();
    const std::vector<double> keys = call.slots_of(call.args.cache.k);
    for (std::size_t token = 0; token < positions.size(); ++token)
      CHECK(std::abs(keys[10 + token] - std::cos(positions[token]) + std::sin(positions[token])) <
            0.01);
  };
  check_positions({10, 11, 12, 13});
  call.args.tree_mask = call.integers({0b1, 0b11, 0b101, 0b1011});
  check_positions({10, 11, 11, 12});
  call.step.rotary = RopeArgs{.positions = call.integers({7, 3, 900, 0})};
  check_positions({7, 3, 900, 0});
}

TEST_CASE("step: a norm divides by the root of the mean square plus eps, and either may be alone") {
  Step call({{1, 3}});
  call.step.rotary.reset();
  call.step.k = call.tokens({3});
  call.step.norm_eps = 7;
  call.step.k_norm = call.workspace.filled(Dtype::f32, {2 * dim}, std::array{2.0, 100.0});
  call.step.k_norm = {call.step.k_norm.data(), Dtype::f32, {dim}, {2}};
  call.take_and_check();
  CHECK(call.workspace.download(call.args.cache.k.select(0, 0).select(1, 2)).values() ==
        std::vector(dim, 1.5));

  call.step.q_norm = std::exchange(call.step.k_norm, {});
  call.take_and_check();
  CHECK(call.slots_of(call.args.cache.k)[2] == 3);
}

TEST_CASE("step: a sequence reads what another writes to their page in the same step") {
  // The second has the first's page, whose last tokens are new.
  for (const int queries : {1, 4, 16}) {
    Step call({{1, 32}, {queries, 16, 0, 16}, {1, 32, 0, 16}});
    std::vector<double> values(queries + 2, 32.0 / queries);
    values.front() = values.back() = 0;
    call.count_values(values);
    const std::vector<double> out = call.take();
    CHECK(out.front() == 1);
    CHECK(out.back() == 1);
  }
}

TEST_CASE("step: slots say where tokens are written, and the table what is read") {
  Step call({{1, 16}, {1, 16}, {1, 16}, {1, 16}});
  call.count_values({16, 32, 48, 64});
  // Into the second's past, the spare page, nowhere, and its own place.
  call.step.slots = call.integers({16 + 3, 64, -1, 63});
  CHECK(call.take() == std::vector<double>{0, 1, 0, 4});
  CHECK(call.slots_of(call.args.cache.v)[64] == 32);
  CHECK(call.values_written() == 3);
  call.plan.check();

  call.step.slots = call.integers({80, -1, -1, -1});
  CHECK(call.take() == std::vector<double>{0, 1, 0, 4});
  check_error(ErrorCode::invalid_argument, {"slot"}, [&] { call.plan.check(); });
}

TEST_CASE("step: a length or page id out of range gives NaN and a fault, and writes nothing") {
  for (const int queries : {1, 40}) {
    const auto check_first_fails = [&](std::string_view cause, const auto& spoil) {
      Step call({{queries, 48}, {1, 4}});
      call.count_values(std::vector(queries + 1, 8.0));
      spoil(call);
      CHECK(call.take().back() == 2);
      CHECK(call.nans_in_rows(0, queries) == std::size_t{1} * queries * shape.q_heads * dim);
      CHECK(call.values_written() == 1);
      check_error(ErrorCode::invalid_argument, {cause}, [&] { call.plan.check(); });
    };
    for (const double length : {-1.0, 81.0, 0x1p32 + 48})
      check_first_fails("length",
                        [&](Step& call) { call.args.lengths = call.integers({length, 4}); });
    if (queries > 1) {
      check_first_fails("too short",
                        [&](Step& call) { call.args.lengths = call.integers({queries - 1.0, 4}); });
    }
    for (const double page : {-1, 5})
      check_first_fails("page id",
                        [&](Step& call) { call.set(call.args.block_table, {page, page, page}); });
  }
}

TEST_CASE("step: padding, and a sequence of length 0, write nothing and give 0") {
  Step call({{1, 4}, {3, 3}, {2, 2}});
  call.count_values({1, 8, 1, 5, 1, 1});
  call.args.query_offsets = call.integers({1, 2, 4, 0});
  call.set(call.args.lengths, {4, 0, 0});
  CHECK(call.take() == std::vector<double>{0, 2, 0, 0, 0, 0});
  CHECK(call.values_written() == 1);
  call.plan.check();

  for (Tensor* tensor : {&call.args.q, &call.args.out, &call.args.lse, &call.step.k, &call.step.v})
    *tensor = tensor->slice(0, 0, 0);
  call.step.attention = call.args;
  attention_step(call.plan, call.step);
  CHECK(call.values_written() == 1);
}

TEST_CASE("step: a call that is refused names the cause, and has written nothing") {
  Step call({{1, 4}, {2, 5}});
  call.count_values({1, 1, 1});
  call.step.attention = call.args;
  Workspace& workspace = call.workspace;
  const auto check_refused = [&](std::string_view cause, const auto& spoil) {
    StepArgs args = call.step;
    spoil(args);
    check_error(ErrorCode::invalid_argument, {cause}, [&] { attention_step(call.plan, args); });
  };
  check_refused("q must be", [](StepArgs& args) { args.attention.q = {}; });
  check_refused("k must be", [](StepArgs& args) { args.k = args.k.slice(0, 0, 2); });
  check_refused("v must be", [](StepArgs& args) { args.v = {}; });
  check_refused("slots must be", [&](StepArgs& args) { args.slots = call.integers({1, 2}); });
  check_refused("only the angles", [](StepArgs& args) { args.rotary->q = args.attention.q; });
  check_refused("positions", [&](StepArgs& args) { args.rotary->positions = call.integers({1}); });
  check_refused("as there are no positions", [&](StepArgs& args) {
    args.rotary->cos = args.rotary->sin = workspace.normal(Dtype::f32, {100, dim / 2});
  });
  check_refused("q_norm must be [head_dim]",
                [&](StepArgs& args) { args.q_norm = workspace.normal(Dtype::f32, {dim / 2}); });
  check_refused("k_norm must be bf16 or f32",
                [&](StepArgs& args) { args.k_norm = workspace.normal(Dtype::f16, {dim}); });
  check_refused("norm_eps", [](StepArgs& args) { args.norm_eps = NAN; });
  check_refused("out and q", [](StepArgs& args) { args.attention.out = args.attention.q; });
  check_refused("overlap", [](StepArgs& args) { args.v = args.attention.out.slice(1, 0, 1); });
  check_refused("overlap", [](StepArgs& args) { args.attention.cache.v = args.attention.cache.k; });
  check_refused("find_shared_prefixes",
                [](StepArgs& args) { args.attention.shared_prefixes = true; });
  const Config config = {{{"BLOCK_WIDTH", 17}}};
  check_refused("BLOCK_WIDTH", [&](StepArgs& args) { args.attention.config = &config; });
  CHECK(call.values_written() == 0);
}

TEST_CASE("step: e4m3 queries take no rotary and no norm, but their tokens are quantised") {
  Step call({{1, 4}, {1, 20}});
  Workspace& workspace = call.workspace;
  call.plan = PagedPlan(runtime(), {Dtype::e4m3, shape.q_heads, 1, dim});
  call.args.q = workspace.normal(Dtype::e4m3, {2, shape.q_heads, dim});
  for (Tensor* pool : {&call.args.cache.k, &call.args.cache.v})
    *pool = workspace.normal(Dtype::e4m3, {4, 1, shape.page_size, dim});
  call.args.scales.v = workspace.filled(Dtype::f32, {2, 1}, std::array{0.5, 3.0});
  check_error(ErrorCode::unsupported, {"e4m3", "rotary"}, [&] { call.take(); });
  call.step.rotary.reset();
  call.take_and_check();
  call.step.k_norm = workspace.normal(Dtype::f32, {dim});
  check_error(ErrorCode::unsupported, {"e4m3", "norm"}, [&] { call.take(); });
}

TEST_CASE("step: where out cannot hold the queries, the plan's memory grows for them") {
  PagedShape narrow = shape;
  narrow.value_dim = dim / 2;
  PagedPlan plan(runtime(), narrow);
  for (const int queries : {2, 3, 70, 2}) {
    Step call({{queries, 80}});
    call.args.cache.v = call.args.cache.v.slice(3, 0, dim / 2);
    call.args.out = call.args.out.slice(2, 0, dim / 2);
    call.step.v = call.step.v.slice(2, 0, dim / 2);
    std::swap(call.plan, plan);
    call.take_and_check();
    std::swap(call.plan, plan);
  }
}

TEST_CASE("step: after prepare, no call of the shape loads a kernel") {
  RuntimeOptions strict = options();
  strict.require_prepared = true;
  Runtime prepared(strict);
  StepShape all = {.paged = shape, .rotary = RopeShape{}, .q_norm = true, .k_norm = true};
  all.paged.ragged = true;
  prepare(prepared, all, {.max_batch = 2, .max_length = 128});
  for (const int queries : {1, 3, 70}) {
    Step call({{queries, 100}, {1, 5}}, prepared);
    call.step.q_norm = call.step.k_norm = call.workspace.normal(Dtype::bf16, {dim});
    call.take_and_check();
    const AppendArgs placed = append_of(call.workspace, call.step);
    call.step.slots = placed.slots.select(1, 0);
    call.step.rotary =
        RopeArgs{.positions = placed.rotary.value_or(RopeArgs{}).positions.select(1, 0)};
    call.take_and_check();
    CHECK(choice_for(call.plan, call.step).kernel.name == "nereid_paged");

    call.step.k_norm = {};
    check_error(ErrorCode::not_prepared, {"no kernel loaded"}, [&] { call.take(); });
  }
}

TEST_CASE("step: the append key of a step has a trial with that key, which passes") {
  const MakeTrial& make_trial = catalog_entry("step-append").operation->definition().trial;
  const PagedShape bytes = {Dtype::f16, 6, 2, 40, 4, Dtype::e4m3};
  const RopeShape tables = {.rotary_dim = 16, .position_axes = 2, .table_dtype = Dtype::f32};
  for (const StepShape& each : {StepShape{bytes, tables, true, false}, StepShape{bytes}}) {
    for (const Key& key : append_keys(each, {.max_batch = 1, .max_length = 4})) {
      if (is_plain_append(key) || key.number("tokens") != 4) continue;
      INFO(to_string(key));
      const auto trial = make_trial(runtime(), key, nullptr);
      CHECK(trial->key() == key);
      check_accuracy(trial->check(nullptr));
    }
  }
}

TEST_CASE("step: decoding and drafts are one launch, and a prompt two, not counting those between" *
          doctest::test_suite("host")) {
  Runtime timed(interpreter().options());
  pretend_gpu(timed,
              [](const jit::KernelSpec& spec) { return spec.name == "nereid_tick" ? 100 : 1; });
  const auto launches = [&](const std::string& sequences) {
    const Workload step = {.op = "step",
                           .q_heads = 4,
                           .kv_heads = 1,
                           .head_dim = dim,
                           .sequences = parse_sequences(sequences),
                           .timed = false};
    return time_between_kernels(timed, *catalog_entry("step").trial(timed, step, nullptr), nullptr);
  };
  CHECK(launches("3x1:200") == 1);
  CHECK(launches("2x8:200 1x1:50") == 1);
  CHECK(launches("1x200:200") == 2);
  CHECK(launches("1x200:200 3x1:50") == 2);
}

}  // namespace
}  // namespace nereid::test
