// Append: copies, rotary and quantisation, against float64 and against separate calls.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "autotune/runtime_state.hpp"
#include "jit/nvrtc.hpp"
#include "operations/built_in.hpp"
#include "operations/trials/reference.hpp"
#include "tests/harness/pretend_gpu.hpp"
#include "tests/harness/sandbox.hpp"
#include "tests/harness/support.hpp"

namespace nereid::test {
namespace {

constexpr int pages = 5;
constexpr int tokens = 3;  // In each of two sequences.

PagedShape shape_of(Dtype dtype, Dtype kv_dtype) { return {dtype, 6, 3, 64, 4, kv_dtype, 48}; }

enum class Layout : std::uint8_t { head_major, token_major, odd };

/// Six tokens, one of them padding, for a pool that is full of poison.
struct Call {
  explicit Call(const PagedShape& shape, Layout layout = Layout::head_major,
                Runtime& owner = runtime())
      : shape(shape), layout(layout), workspace(owner), plan(owner, shape) {
    args.k = rows(shape.kv_heads, shape.head_dim);
    args.v = rows(shape.kv_heads, shape.value_dim);
    args.cache = {pool(shape.head_dim), pool(shape.value_dim)};
    set_slots({7, 0, 19, -1, 8, 9});
    if (shape.kv_dtype != shape.dtype) {
      args.scales.k = workspace.filled(Dtype::f32, {shape.kv_heads}, std::array{0.004, 0.03, 0.7});
      args.scales.v = workspace.filled(Dtype::f32, {1}, std::array{0.02});
    }
  }

  void set_slots(const std::vector<double>& slots) {
    args.slots =
        workspace.filled(layout == Layout::odd ? Dtype::i32 : Dtype::i64, {2, tokens}, slots);
  }

  Tensor rows(int heads, int dim) {
    if (layout != Layout::odd) return workspace.normal(shape.dtype, {2, tokens, heads, dim});
    return workspace.normal(shape.dtype, {2, tokens, dim, heads + 1})
        .transpose(2, 3)
        .slice(2, 1, heads + 1);
  }

  Tensor pool(int dim) {
    const auto poisoned = [&](int outer, int inner, int width) {
      return storage.emplace_back(workspace.poisoned(shape.kv_dtype, {pages, outer, inner, width}));
    };
    if (layout == Layout::head_major) return poisoned(shape.kv_heads, shape.page_size, dim);
    const int margin = layout == Layout::odd ? 1 : 0;
    return poisoned(shape.page_size, shape.kv_heads, margin + dim)
        .transpose(1, 2)
        .slice(3, margin, margin + dim);
  }

  RopeArgs rotary() {
    const std::array positions = {0.0, 1.0, 29.0, 5.0, 17.0, 3.0, 11.0};
    return {.q = rows(shape.q_heads, shape.head_dim),
            .positions = workspace.filled(Dtype::i32, {2, tokens}, positions)};
  }

  /// Of the pools and their margins. Poison is NaN in a float.
  [[nodiscard]] std::int64_t written_elements() const {
    std::int64_t count = 0;
    for (const Tensor& whole : storage) {
      count += whole.elements() - static_cast<std::int64_t>(workspace.download(whole).count_nans());
    }
    return count;
  }
  [[nodiscard]] std::int64_t elements_per_token() const {
    return shape.kv_heads * (shape.head_dim + shape.value_dim);
  }

  /// Poison equals poison.
  [[nodiscard]] std::vector<double> values(const Tensor& tensor) const {
    std::vector<double> all = workspace.download(tensor).values();
    std::ranges::replace_if(all, [](double value) { return std::isnan(value); }, 1e99);
    return all;
  }

  PagedShape shape;
  Layout layout;
  Workspace workspace;
  PagedPlan plan;
  AppendArgs args;
  std::vector<Tensor> storage;
};

TEST_CASE("append: tokens reach their slots in every layout, and padding writes nothing") {
  for (const auto& [dtype, kv_dtype] : {std::pair(Dtype::bf16, Dtype::bf16),
                                        {Dtype::f32, Dtype::f32},
                                        {Dtype::e4m3, Dtype::e4m3},
                                        {Dtype::bf16, Dtype::e4m3},
                                        {Dtype::f16, Dtype::i8}}) {
    for (const Layout layout : {Layout::head_major, Layout::token_major, Layout::odd}) {
      INFO(std::string(name_of(dtype)), " into ", std::string(name_of(kv_dtype)), ", layout ",
           static_cast<int>(layout));
      Call call(shape_of(dtype, kv_dtype), layout);
      CHECK(!compare(call.workspace, call.args).passed());
      const std::vector<double> before = call.values(call.args.k);
      append(call.plan, call.args);
      check_accuracy(compare(call.workspace, call.args));
      CHECK(call.values(call.args.k) == before);
      if (kv_dtype != Dtype::i8) CHECK(call.written_elements() == 5 * call.elements_per_token());
      CHECK_NOTHROW(call.plan.check());
    }
  }
}

TEST_CASE("append: a slot past the pool writes nothing, and is reported once") {
  Call call(shape_of(Dtype::bf16, Dtype::bf16));
  call.set_slots({pages * 4, 0x1p40 + 1, 2, -0x1p40, -5, -1});
  append(call.plan, call.args);
  CHECK(call.written_elements() == call.elements_per_token());
  check_accuracy(compare(call.workspace, call.args));
  check_error(ErrorCode::invalid_argument, {"slot", "past the end"}, [&] { call.plan.check(); });
  CHECK_NOTHROW(call.plan.check());
}

TEST_CASE("append: pages past 2^31 elements are reached") {
  constexpr std::int64_t apart = (std::int64_t{1} << 29) + 4096;
  Call call(shape_of(Dtype::bf16, Dtype::e4m3));
  const PagedCache near = call.args.cache;
  const auto memory =
      call.workspace.device().allocate((pages - 1) * apart + 4096, jit::Placement::device);
  const Tensor far(memory.get(), Dtype::e4m3, {pages, 3, 4, 64}, {apart, 256, 64, 1});
  for (int page = 0; page < pages; ++page) call.workspace.poison(far.select(0, page));
  call.args.cache.k = far;
  append(call.plan, call.args);
  for (int page = 0; page < pages; ++page) {
    call.workspace.copy(near.k.select(0, page), far.select(0, page));
  }
  call.args.cache = near;
  check_accuracy(compare(call.workspace, call.args));
  CHECK(call.written_elements() == 5 * call.elements_per_token());
}

TEST_CASE("append: quantising rounds ties to even, saturates, and takes a scale of 0") {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const std::array given = {7.5, 10.5, 51.0, 57.0, -3000.0, infinity, 0.0, -1.5};
  for (const auto& [kv_dtype, wanted] :
       {std::pair(Dtype::e4m3, std::vector<double>{2.5, 3.5, 16, 20, -448, 448, 0, -0.5}),
        {Dtype::i8, {2, 4, 17, 19, -128, 127, 0, 0}}}) {
    Call call(shape_of(Dtype::f16, kv_dtype));
    call.args.k = call.workspace.filled(Dtype::f16, {2, tokens, 3, 64}, given);
    call.args.v = call.workspace.filled(Dtype::f16, {2, tokens, 3, 48}, std::array{0.0, 2.0});
    call.args.scales = {.k = call.workspace.filled(Dtype::f32, {1}, std::array{3.0}),
                        .v = call.workspace.filled(Dtype::f32, {1}, std::array{0.0})};
    append(call.plan, call.args);
    const auto start_of = [&](const Tensor& pool) {
      return call.values(pool.select(0, 0).select(0, 0).select(0, 0).slice(0, 0, 8));
    };
    CHECK(start_of(call.args.cache.k) == wanted);
    CHECK(start_of(call.args.cache.v) == std::vector<double>(8, 0));
  }
}

TEST_CASE("append: a NaN that an i8 cache cannot hold is reported, unless it is padding") {
  const std::array with_nan = {1.0, 1.0, std::nan("")};
  for (const Layout layout : {Layout::head_major, Layout::odd}) {
    for (const auto spoilt : {&AppendArgs::k, &AppendArgs::v}) {
      Call call(shape_of(Dtype::f16, Dtype::i8), layout);
      Tensor& tensor = call.args.*spoilt;
      tensor = call.workspace.filled(Dtype::f16, {2, tokens, 3, tensor.size(3)}, with_nan);
      append(call.plan, call.args);
      runtime().synchronize();
      check_error(ErrorCode::invalid_argument, {"NaN", "i8"}, [&] { call.plan.check(); });
      call.set_slots(std::vector(2UL * tokens, -1.0));
      append(call.plan, call.args);
      runtime().synchronize();
      CHECK_NOTHROW(call.plan.check());
    }
  }
}

TEST_CASE("append: quantising is exact at ties, for scales with inexact reciprocals") {
  const std::array scales = {3.0, 7.0, 0.375, 5.0, 1.75, 6.0};
  std::vector<double> halves(257);
  for (const Dtype kv_dtype : {Dtype::e4m3, Dtype::i8}) {
    Call call(shape_of(Dtype::f16, kv_dtype));
    for (const double scale : scales) {
      for (int i = 0; i < std::ssize(halves); ++i) halves[i] = scale * (i - 64) / 2;
      call.args.k = call.workspace.filled(Dtype::f16, {2, tokens, 3, 64}, halves);
      call.args.scales.k = call.workspace.filled(Dtype::f32, {1}, std::array{scale});
      append(call.plan, call.args);
      check_accuracy(compare(call.workspace, call.args));
    }
  }
}

TEST_CASE("append: each sequence may have scales of its own, and no scales means 1") {
  Call call(shape_of(Dtype::bf16, Dtype::e4m3));
  call.args.scales = {
      .k = call.workspace.filled(Dtype::f32, {2, 3}, std::array{0.1, 3.0, 0.7, 9.0})};
  append(call.plan, call.args);
  check_accuracy(compare(call.workspace, call.args));
}

TEST_CASE("append: attention multiplies by the scales that append divides by") {
  Call call({Dtype::bf16, 6, 3, 64, 16, Dtype::e4m3, 64});
  call.set_slots({0, -1});
  call.args.slots = call.args.slots.slice(0, 0, 1).slice(1, 0, 1);
  call.args.k = call.args.k.slice(0, 0, 1).slice(1, 0, 1);
  call.args.v = call.workspace.filled(Dtype::bf16, {1, 3, 64}, std::array{0.5});
  call.args.scales.v = call.workspace.filled(Dtype::f32, {3}, std::array{0.25, 4.0, 0.125});
  append(call.plan, call.args);
  const Tensor out = call.workspace.poisoned(Dtype::bf16, {1, 6, 64});
  paged_attention(call.plan,
                  {.q = call.workspace.normal(Dtype::bf16, {1, 6, 64}),
                   .cache = call.args.cache,
                   .block_table = call.workspace.filled(Dtype::i32, {1, 1}, std::array{0.0}),
                   .lengths = call.workspace.filled(Dtype::i32, {1}, std::array{1.0}),
                   .out = out,
                   .scales = call.args.scales});
  CHECK(call.values(out) == std::vector<double>(out.elements(), 0.5));
}

/// Holds a fused call against float64, and against `rope` followed by a plain append.
void check_fused(Call& call, const RopeArgs& rotary) {
  RopeArgs separate = rotary;
  if (!rotary.q) separate.q = call.rows(call.shape.q_heads, call.shape.head_dim);
  separate.k = call.args.k;
  separate.q_out = call.rows(call.shape.q_heads, call.shape.head_dim);
  separate.k_out = call.rows(call.shape.kv_heads, call.shape.head_dim);
  rope(runtime(), separate);
  AppendArgs plain = call.args;
  plain.k = separate.k_out;
  plain.cache = {call.pool(call.shape.head_dim), call.pool(call.shape.value_dim)};
  append(call.plan, plain);

  const std::vector<double> k_before = call.values(call.args.k);
  const std::vector<double> q_before = call.values(rotary.q);
  AppendArgs fused = call.args;
  fused.rotary = rotary;
  append(call.plan, fused);
  check_accuracy(compare(call.workspace, fused));
  CHECK(call.values(fused.cache.k) == call.values(plain.cache.k));
  CHECK(call.values(fused.cache.v) == call.values(plain.cache.v));
  CHECK(call.values(fused.k) == k_before);
  if (rotary.q) {
    CHECK(call.values(rotary.q_out ? rotary.q_out : rotary.q) == call.values(separate.q_out));
  }
  if (rotary.q_out) CHECK(call.values(rotary.q) == q_before);
}

TEST_CASE("append: rotary in the same launch gives the bits of rope, then append") {
  for (const auto& [dtype, kv_dtype, layout] :
       {std::tuple(Dtype::bf16, Dtype::bf16, Layout::head_major),
        {Dtype::f32, Dtype::f32, Layout::token_major},
        {Dtype::bf16, Dtype::e4m3, Layout::token_major},
        {Dtype::f16, Dtype::i8, Layout::odd}}) {
    CAPTURE(std::string(name_of(kv_dtype)));
    Call call(shape_of(dtype, kv_dtype), layout);
    RopeArgs rotary = call.rotary();
    rotary.base = 500000;
    rotary.positions = call.workspace.filled(Dtype::i64, {tokens}, std::array{1e6, -4.0, 2e9});
    check_fused(call, rotary);
  }
}

TEST_CASE("append: every form of rotary can be fused") {
  Call call(shape_of(Dtype::bf16, Dtype::e4m3));
  RopeArgs rotary = call.rotary();
  const RopeFrequencies yarn(32, 1e4, YarnScaling{.factor = 4, .original_length = 4096});
  SUBCASE("without q") { rotary.q = {}; }
  SUBCASE("interleaved and inverse") {
    rotary.pairing = Pairing::interleaved;
    rotary.inverse = true;
  }
  SUBCASE("scaled, partial and out of place") {
    rotary.frequencies = &yarn;
    rotary.q_out = call.rows(6, 64);
  }
  SUBCASE("too few pairs for wide accesses") { rotary.rotary_dim = 6; }
  SUBCASE("tables, with a position that has no row") {
    rotary.cos = call.workspace.normal(Dtype::f32, {29, 32});
    rotary.sin = call.workspace.normal(Dtype::f32, {29, 32});
  }
  SUBCASE("tables for each token") {
    rotary.positions = {};
    rotary.cos = call.workspace.normal(Dtype::bf16, {2, tokens, 16});
    rotary.sin = call.workspace.normal(Dtype::bf16, {2, tokens, 16});
  }
  SUBCASE("sections") {
    rotary.sections = {{12, 10, 10}, true};
    rotary.positions =
        call.workspace.filled(Dtype::i32, {3, 2, tokens}, std::array{4.0, 90.0, 7.0, 1.0, 33.0});
  }
  check_fused(call, rotary);
}

TEST_CASE("append: a token that takes a block many iterations") {
  Call call({Dtype::f16, 20, 10, 256, 4, Dtype::f16, 512});
  const Config one_warp{.num_warps = 1};
  call.args.config = &one_warp;
  RopeArgs rotary = call.rotary();
  rotary.rotary_dim = 192;
  check_fused(call, rotary);
}

TEST_CASE("append: prepare loads all that calls need") {
  RuntimeOptions strict = options();
  strict.require_prepared = true;
  Runtime prepared(strict);
  const PagedShape shape = shape_of(Dtype::bf16, Dtype::e4m3);
  prepare(prepared, shape, {2, tokens});
  Call aligned(shape, Layout::head_major, prepared);
  Call odd(shape, Layout::odd, prepared);
  const auto run = [&] {
    for (Call* call : {&aligned, &odd}) {
      append(call->plan, call->args);
      check_accuracy(compare(call->workspace, call->args));
    }
  };
  run();
  for (Call* call : {&aligned, &odd}) call->args.rotary = call->rotary();
  check_error(ErrorCode::not_prepared, {"append", "ROTARY_DIM=64"}, run);
  CHECK(prepare(prepared, RotaryAppendShape{shape, {Dtype::bf16, 6, 3, 64}}, {2, tokens}) == 0);
  run();

  aligned.args = {.k = aligned.workspace.normal(Dtype::e4m3, {2, tokens, 3, 64}),
                  .v = aligned.workspace.normal(Dtype::e4m3, {2, tokens, 3, 48}),
                  .cache = aligned.args.cache,
                  .slots = aligned.args.slots};
  run();
  check_error(ErrorCode::invalid_argument, {"3 k_heads", "6, 2 and 64"},
              [&] { prepare(prepared, RotaryAppendShape{shape, {Dtype::bf16, 6, 2, 64}}); });
}

TEST_CASE("append: bad arguments are named, and nothing is written") {
  Call call(shape_of(Dtype::bf16, Dtype::e4m3));
  Workspace& workspace = call.workspace;
  const RopeArgs good = call.rotary();
  const std::vector<double> q_before = call.values(good.q);
  const auto refused = [&](std::initializer_list<std::string_view> words, const auto& change) {
    AppendArgs args = call.args;
    change(args, args.rotary.emplace(good));
    check_error(ErrorCode::invalid_argument, words, [&] { append(call.plan, args); });
  };
  refused({"k must be", "kv_heads"}, [](auto& args, auto&) { args.k = args.k.slice(2, 0, 2); });
  refused({"k must have", "f32"},
          [&](auto& args, auto&) { args.k = workspace.normal(Dtype::f32, {2, tokens, 3, 64}); });
  refused({"v must be bf16"},
          [&](auto& args, auto&) { args.v = workspace.normal(Dtype::e4m3, {2, tokens, 3, 48}); });
  refused({"slots", "missing"}, [](auto& args, auto&) { args.slots = {}; });
  refused({"cache.v"}, [](auto& args, auto&) { args.cache.v = args.cache.k; });
  refused({"scales.q"}, [](auto& args, auto&) { args.scales.q = args.scales.k; });
  refused({"scales.k"}, [](auto& args, auto&) { args.scales.k = args.scales.k.slice(0, 0, 2); });
  refused({"rotary.k", "left out"}, [](auto& args, auto& rotary) { rotary.k = args.k; });
  refused({"rotary.q must be", "q_heads"}, [](auto& args, auto& rotary) { rotary.q = args.k; });
  refused({"rotary.q_out is given"},
          [](auto&, auto& rotary) { std::swap(rotary.q, rotary.q_out); });
  refused({"rotary.q and k are the same"},
          [](auto& args, auto& rotary) { args.k = rotary.q.slice(2, 0, 3); });
  refused({"positions"}, [](auto&, auto& rotary) { rotary.positions = {}; });
  refused({"rotary_dim is 66"}, [](auto&, auto& rotary) { rotary.rotary_dim = 66; });
  call.args.k = workspace.normal(Dtype::e4m3, {2, tokens, 3, 64});
  call.args.v = workspace.normal(Dtype::e4m3, {2, tokens, 3, 48});
  refused({"scales", "already have"}, [](auto&, auto&) {});
  call.args.scales = {};
  refused({"rotary takes", "not e4m3"}, [](auto&, auto& rotary) { rotary.q = {}; });
  CHECK(call.written_elements() == 0);
  CHECK(call.values(good.q) == q_before);
}

TEST_SUITE_BEGIN("host");

TEST_CASE("append: a first use that tunes rotates q exactly once") {
  Sandbox sandbox;
  RuntimeOptions tuning = sandbox.options();
  tuning.interpret = tuning.autotune = true;
  Runtime tuned(tuning);
  pretend_gpu(tuned, [](const jit::KernelSpec& spec) { return spec.threads; });
  Call call({Dtype::f16, 2, 1, 16, 4, Dtype::f16, 16}, Layout::head_major, tuned);
  const RopeArgs& rotary = call.args.rotary.emplace(call.rotary());
  const RopeReference reference(call.workspace, rotary);
  append(call.plan, call.args);
  check_accuracy(reference.compare(call.workspace, rotary));
  check_accuracy(compare(call.workspace, call.args));
  CHECK(choice_for(call.plan, call.args).source == ConfigSource::tuning_record);
  CHECK(sandbox.warnings.empty());
}

TEST_CASE("append: an i8 cache takes no tokens without both scales") {
  for (const bool has_k : {false, true}) {
    Call call(shape_of(Dtype::f16, Dtype::i8));
    (has_k ? call.args.scales.v : call.args.scales.k) = {};
    check_error(ErrorCode::invalid_argument, {"i8", "scales"},
                [&] { append(call.plan, call.args); });
  }
}

TEST_CASE("append: a trial has the key it is made for, and passes") {
  const PagedShape shape = shape_of(Dtype::bf16, Dtype::i8);
  const RopeShape tables{Dtype::bf16, 6, 3, 64, 32, Pairing::interleaved, 2, Dtype::f32, true};
  for (const auto& keys : {append_keys(shape, {1, 1}), append_keys({shape, tables}, {1, 1})}) {
    for (const Key& key : keys) {
      CAPTURE(to_string(key));
      const auto trial = append_trial(interpreter(), key, nullptr);
      CHECK(trial->key() == key);
      check_accuracy(trial->check(nullptr));
    }
  }
}

TEST_CASE("append: fused kernels compile for old and new chips, with no local memory") {
  const autotune::Operation& operation = append_kernel().operation();
  for (const char* arch : {"sm_80", "sm_90a"}) {
    const Chip chip = Chip::named(arch);
    const jit::Nvrtc nvrtc(chip, options().nvrtc, 0);
    for (const Dtype kv_dtype : {Dtype::bf16, Dtype::e4m3, Dtype::i8}) {
      const RotaryAppendShape shape{{Dtype::bf16, 32, 8, 128, 16, kv_dtype},
                                    {Dtype::bf16, 32, 8, 128}};
      for (const Key& key : append_keys(shape, {1, 1})) {
        const jit::KernelSpec spec = operation.spec(key, operation.default_config(key, chip), chip);
        check_words(runtime().state().disk().find_or_build(spec, nvrtc).entry.build.log,
                    {" 0 bytes stack frame, 0 bytes spill stores"});
      }
    }
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace nereid::test
