// Each field of the C API must reach the library: C and C++ give the same bits.
#include <algorithm>
#include <deque>

#include "bindings/c/convert.hpp"
#include "tests/bindings/c_support.hpp"
#include "tests/harness/sandbox.hpp"

namespace nereid::test {
namespace {

constexpr nereid_limits small_limits{sizeof(nereid_limits), 2, 32};

class Pair {
 public:
  /// Only what the C API has prepared can run, so `prepare` must get every field too.
  Owned<nereid_runtime> prepared = c_runtime(strict());
  Workspace tensors{runtime()};

  nereid_tensor view(const Tensor& tensor) {
    nereid_tensor made = c::view_of(tensor);
    made.strides = kept_.emplace_back(tensor).strides().data();
    return made;
  }

  Tensor halves(const Workspace::Shape& shape) { return tensors.normal(Dtype::f16, shape); }
  Tensor filled(Dtype dtype, const Workspace::Shape& shape, std::initializer_list<double> values) {
    return tensors.filled(dtype, shape, values);
  }

  void check_same(std::initializer_list<Tensor> outputs, const std::function<void()>& cpp_call,
                  const std::function<nereid_status()>& c_call) const {
    const auto results_of = [&](const auto& call) {
      for (const Tensor& output : outputs) tensors.poison(output);
      call();
      std::vector<double> values;
      for (const Tensor& output : outputs)
        std::ranges::copy(tensors.download(output).values(), std::back_inserter(values));
      return values;
    };
    CHECK((results_of(cpp_call) == results_of([&] { ok(c_call()); })));  // NaN equals nothing.
  }

 private:
  static nereid_runtime_options strict() {
    auto options = blank<nereid_runtime_options>();
    options.require_prepared = NEREID_ON;
    return options;
  }

  std::deque<Tensor> kept_;
};

TEST_CASE("C: the interpreter acts as the chip that the options name") {
  auto chosen = blank<nereid_runtime_options>();
  chosen.interpret_chip = "sm_89:60";
  CHECK(c_runtime(chosen)->value->options().interpret_chip == "sm_89:60");
}

TEST_CASE("C: a runtime takes its options, and logs to a callback") {
  const Sandbox sandbox;
  const std::string cache_dir = sandbox.cache_dir();
  const std::uint64_t no_limit = 0;
  std::vector<std::string> kernels;
  auto chosen = blank<nereid_runtime_options>();
  chosen.cache_dir = cache_dir.c_str();
  chosen.max_cache_bytes = &no_limit;
  chosen.always_compile = NEREID_ON;
  chosen.max_multiprocessors = 3;
  chosen.log_data = &kernels;
  chosen.log = [](void* data, nereid_log_topic topic, const char* message) {
    if (topic == NEREID_LOG_KERNEL)
      static_cast<std::vector<std::string>*>(data)->emplace_back(message);
  };
  const auto made = c_runtime(chosen);
  const RuntimeOptions& options = made->value->options();
  CHECK(options.cache_dir == cache_dir);
  CHECK(options.max_cache_bytes == 0);
  CHECK(options.always_compile);
  CHECK(options.max_multiprocessors == 3);

  std::ignore = c_pool(made.get());
  REQUIRE(kernels.size() == 3);
  check_words(kernels[0], {"compiled", "copy_pages"});

  nereid_device_info info{};
  ok(nereid_runtime_device(made.get(), nullptr, &info));
  const DeviceInfo device = runtime().device();
  CHECK(std::string(info.name) == device.name);
  CHECK(std::string(info.arch) == device.arch);
  CHECK(info.multiprocessors == device.multiprocessors);
  CHECK(info.interpreted == device.interpreted);
  CHECK(std::string(nereid_version()) == std::string(version()));
}

TEST_CASE("C: a buffer of each dtype holds what is written") {
  const auto owner = c_runtime();
  const std::array<std::int64_t, 2> shape = {1, 2};
  for (const auto& [number, dtype] : {std::pair(NEREID_F16, Dtype::f16),
                                      {NEREID_BF16, Dtype::bf16},
                                      {NEREID_F32, Dtype::f32},
                                      {NEREID_I32, Dtype::i32},
                                      {NEREID_I64, Dtype::i64},
                                      {NEREID_E4M3, Dtype::e4m3},
                                      {NEREID_I8, Dtype::i8},
                                      {NEREID_BOOLEAN, Dtype::boolean}}) {
    const auto buffer = owned(nereid_buffer_create, nereid_buffer_destroy, owner.get(), number,
                              shape.data(), 2, nullptr);
    CHECK(buffer->value.view().dtype() == dtype);
    const std::array<double, 2> written = {1, 0};
    std::array<double, 2> read{};
    nereid_tensor view{};
    ok(nereid_buffer_write(buffer.get(), written.data(), 2));
    ok(nereid_buffer_read(buffer.get(), read.data(), 2));
    ok(nereid_buffer_view(buffer.get(), &view));
    CHECK(read == written);
    CHECK(view.dtype == number);
    CHECK(std::ranges::equal(std::span(view.shape, view.rank), shape));
  }
}

TEST_CASE("C: each scaling of the frequencies, with its defaults and without") {
  const auto check = [](const nereid_rope_scaling& given, const RopeScaling& scaling) {
    const auto made =
        owned(nereid_rope_frequencies_create, nereid_rope_frequencies_destroy, 64, 1e4, &given);
    const RopeFrequencies wanted(64, 1e4, scaling);
    CHECK(std::ranges::equal(made->value.turns(), wanted.turns()));
    CHECK(made->value.magnitude() == wanted.magnitude());
  };
  auto given = blank<nereid_rope_scaling>();
  const auto as = [&](nereid_rope_type type) {
    given.type = type;
    return given;
  };
  check(as(NEREID_ROPE_LLAMA3), Llama3Scaling{});
  given.factor = 4;
  given.original_length = 512;
  given.length = 2000;
  check(as(NEREID_ROPE_LINEAR), LinearScaling{4});
  check(as(NEREID_ROPE_DYNAMIC_NTK), DynamicNtkScaling{4, 512, 2000});
  check(as(NEREID_ROPE_YARN), YarnScaling{4, 512});

  const std::vector<double> near(32, 1.5);
  const std::vector<double> far(32, 3);
  given.short_factors = near.data();
  given.long_factors = far.data();
  given.low_freq_factor = 2;
  given.high_freq_factor = 9;
  given.magnitude = 1.25;
  check(as(NEREID_ROPE_LONG), LongRopeScaling{near, far, 4, 512, 2000, 1.25});
  check(as(NEREID_ROPE_LLAMA3), Llama3Scaling{4, 512, 2, 9});
  check(as(NEREID_ROPE_YARN), YarnScaling{.factor = 4, .original_length = 512, .magnitude = 1.25});

  given.magnitude = 0;
  given.beta_fast = 16;
  given.beta_slow = 2;
  given.no_truncate = true;
  given.mscale = 0.7;
  given.mscale_all_dim = 0.3;
  check(as(NEREID_ROPE_YARN), YarnScaling{4, 512, 16, 2, false, 0.7, 0.3});
}

TEST_CASE_FIXTURE(Pair, "C: rotary") {
  RopeArgs args{.q = halves({4, 3, 64}).transpose(0, 1),
                .k = halves({3, 2, 64}),
                .positions = filled(Dtype::i64, {2, 3}, {5, 1, 7, 0, 2, 6}),
                .rotary_dim = 32,
                .pairing = Pairing::interleaved,
                .sections = {{10, 6}, true},
                .inverse = true,
                .q_out = halves({3, 4, 64}),
                .k_out = halves({3, 2, 64})};
  auto given = blank<nereid_rope_args>();
  given.q = view(args.q);
  given.k = view(args.k);
  given.positions = view(args.positions);
  given.rotary_dim = 32;
  given.sections[0] = 10;
  given.sections[1] = 6;
  given.sections_interleaved = given.interleaved = given.inverse = true;
  given.q_out = view(args.q_out);
  given.k_out = view(args.k_out);
  nereid_rope_shape shape{.size = sizeof(shape),
                          .dtype = NEREID_F16,
                          .q_heads = 4,
                          .k_heads = 2,
                          .head_dim = 64,
                          .rotary_dim = 32,
                          .position_axes = 2,
                          .table_dtype = 0,
                          .interleaved = true,
                          .out_of_place = true};

  const std::vector<double> radians(16, 0.3);
  const RopeFrequencies frequencies(radians, 1.5);
  const auto c_frequencies = owned(nereid_rope_frequencies_from_radians,
                                   nereid_rope_frequencies_destroy, radians.data(), 16, 1.5);
  SUBCASE("a base") { args.base = given.base = 500; }
  SUBCASE("frequencies") {
    args.frequencies = &frequencies;
    given.frequencies = c_frequencies.get();
  }
  SUBCASE("tables") {
    given.cos = view(args.cos = halves({8, 16}));
    given.sin = view(args.sin = halves({8, 16}));
    shape.table_dtype = NEREID_F16;
  }
  ok(nereid_prepare_rope(prepared.get(), &shape, &small_limits, nullptr));
  check_same(
      {args.q_out, args.k_out}, [&] { rope(runtime(), args); },
      [&] { return nereid_rope(prepared.get(), &given, nullptr); });
}

TEST_CASE_FIXTURE(Pair, "C: flash attention with every way to score") {
  const char* range = "return {1, keys};";
  const char* mask = "return key != 7;";
  const char* score = "return score + gain(key);";
  const ScoreFunction function({range, mask, score, {{"gain", Dtype::f16, 1}}});
  const std::array gain = {halves({9})};
  const FlashArgs args{.q = halves({2, 5, 4, 64}),
                       .k = halves({2, 9, 2, 64}),
                       .v = halves({2, 9, 2, 32}),
                       .out = halves({2, 5, 4, 32}),
                       .lse = tensors.poisoned(Dtype::f32, {2, 4, 5}),
                       .causal = true,
                       .scale = 0.2,
                       .scoring = {.soft_cap = 2,
                                   .alibi_slopes = filled(Dtype::f32, {4}, {0.1, 0.2}),
                                   .bias = halves({1, 4, 5, 9}),
                                   .function = &function,
                                   .function_tensors = gain,
                                   .mask = filled(Dtype::boolean, {1, 1, 5, 9}, {1, 1, 1, 0}),
                                   .window = {5, -1},
                                   .sinks = filled(Dtype::f32, {4}, {0.5})}};

  const nereid_score_parameter parameter{"gain", NEREID_F16, 1};
  const nereid_score_source source{sizeof(source), range, mask, score, &parameter, 1};
  const auto c_function =
      owned(nereid_score_function_create, nereid_score_function_destroy, &source);
  const nereid_tensor c_gain = view(gain[0]);
  const nereid_window window{5, -1};
  const double scale = 0.2;
  const nereid_scoring scoring{.size = sizeof(scoring),
                               .soft_cap = 2,
                               .alibi_slopes = view(args.scoring.alibi_slopes),
                               .bias = view(args.scoring.bias),
                               .function = c_function.get(),
                               .function_tensors = &c_gain,
                               .function_tensor_count = 1,
                               .mask = view(args.scoring.mask),
                               .window = &window,
                               .sinks = view(args.scoring.sinks)};
  auto given = blank<nereid_flash_args>();
  given.q = view(args.q);
  given.k = view(args.k);
  given.v = view(args.v);
  given.out = view(args.out);
  given.lse = view(args.lse);
  given.causal = true;
  given.scale = &scale;
  given.scoring = &scoring;
  const nereid_flash_shape shape{.size = sizeof(shape),
                                 .dtype = NEREID_F16,
                                 .q_heads = 4,
                                 .kv_heads = 2,
                                 .head_dim = 64,
                                 .value_dim = 32,
                                 .causal = true,
                                 .packed = false,
                                 .strided = false,
                                 .scale = &scale,
                                 .scoring = &scoring,
                                 .batch_invariant = false};
  ok(nereid_prepare_flash(prepared.get(), &shape, &small_limits, nullptr));
  check_same(
      {args.out, args.lse}, [&] { flash_attention(runtime(), args); },
      [&] { return nereid_flash_attention(prepared.get(), &given, nullptr); });
}

TEST_CASE_FIXTURE(Pair, "C: packed and strided flash attention in e4m3") {
  const FlashArgs args{.q = tensors.normal(Dtype::e4m3, {5, 2, 65}).slice(2, 1, 65),
                       .k = tensors.normal(Dtype::e4m3, {9, 2, 64}),
                       .v = tensors.normal(Dtype::e4m3, {9, 2, 64}),
                       .out = halves({5, 2, 64}),
                       .scales = {filled(Dtype::f32, {2}, {0.5, 1}), filled(Dtype::f32, {1}, {0.3}),
                                  filled(Dtype::f32, {1}, {2})},
                       .query_offsets = filled(Dtype::i32, {3}, {0, 2, 5}),
                       .key_offsets = filled(Dtype::i32, {3}, {0, 6, 9})};
  const nereid_scales scales{view(args.scales.q), view(args.scales.k), view(args.scales.v)};
  auto given = blank<nereid_flash_args>();
  given.q = view(args.q);
  given.k = view(args.k);
  given.v = view(args.v);
  given.out = view(args.out);
  given.scales = &scales;
  given.query_offsets = view(args.query_offsets);
  given.key_offsets = view(args.key_offsets);
  auto shape = blank<nereid_flash_shape>();
  shape.dtype = NEREID_E4M3;
  shape.q_heads = shape.kv_heads = 2;
  shape.head_dim = 64;
  shape.packed = shape.strided = true;
  // As a program has them that was built with the header of 0.1.0.
  shape.size = offsetof(nereid_flash_shape, batch_invariant);
  given.size = offsetof(nereid_flash_args, batch_invariant);
  ok(nereid_prepare_flash(prepared.get(), &shape, &small_limits, nullptr));
  check_same(
      {args.out}, [&] { flash_attention(runtime(), args); },
      [&] { return nereid_flash_attention(prepared.get(), &given, nullptr); });
}

TEST_CASE_FIXTURE(Pair, "C: merge, and a config") {
  const auto result = [&](Dtype dtype) {
    return AttentionResult{tensors.normal(dtype, {3, 4, 64}), tensors.normal(Dtype::f32, {3, 4})};
  };
  const auto views = [&](const AttentionResult& part) {
    return nereid_attention_result{view(part.out), view(part.lse)};
  };
  const std::array parts = {result(Dtype::f16), result(Dtype::f16)};
  const std::array c_parts = {views(parts[0]), views(parts[1])};
  const MergeArgs args{.parts = parts, .result = result(Dtype::f32)};
  nereid_merge_args given{sizeof(given), c_parts.data(), 2, views(args.result), nullptr};
  const nereid_merge_shape shape{sizeof(shape), NEREID_F16, NEREID_F32, 64};
  ok(nereid_prepare_merge(prepared.get(), &shape, nullptr, nullptr));
  check_same(
      {args.result.out, args.result.lse}, [&] { merge(runtime(), args); },
      [&] { return nereid_merge(prepared.get(), &given, nullptr); });

  const std::array<nereid_setting, 2> settings = {{{"num_warps", 2}, {"NO_SUCH_CONSTANT", 8}}};
  const auto config = owned(nereid_config_create, nereid_config_destroy, settings.data(), 2);
  CHECK(config->value == Config{.constants = {{"NO_SUCH_CONSTANT", 8}}, .num_warps = 2});
  given.config = config.get();
  check_invalid(nereid_merge(prepared.get(), &given, nullptr), "NO_SUCH_CONSTANT");
}

TEST_CASE_FIXTURE(Pair, "C: paged attention in each of its modes") {
  const PagedShape shape{.dtype = Dtype::f16,
                         .q_heads = 4,
                         .kv_heads = 2,
                         .head_dim = 64,
                         .page_size = 8,
                         .kv_dtype = Dtype::e4m3,
                         .value_dim = 32,
                         .shared_prefixes = true};
  PagedArgs args{.q = halves({5, 4, 64}),
                 .cache = {tensors.normal(Dtype::e4m3, {4, 2, 8, 64}),
                           tensors.normal(Dtype::e4m3, {4, 2, 8, 32})},
                 .block_table = filled(Dtype::i32, {5}, {3, 1, 0, 3, 2}),
                 .lengths = filled(Dtype::i32, {2}, {20, 13}),
                 .out = halves({5, 4, 32}),
                 .lse = tensors.poisoned(Dtype::f32, {5, 4}),
                 .scale = 0.2,
                 .scoring = {.soft_cap = 2},
                 .scales = {.k = filled(Dtype::f32, {1}, {0.3}), .v = filled(Dtype::f32, {1}, {2})},
                 .query_offsets = filled(Dtype::i32, {3}, {0, 3, 5}),
                 .page_offsets = filled(Dtype::i32, {3}, {0, 3, 5})};

  const double scale = 0.2;
  const nereid_scales scales{{}, view(args.scales.k), view(args.scales.v)};
  auto scoring = blank<nereid_scoring>();
  scoring.soft_cap = 2;
  nereid_paged_shape c_shape = c_paged_shape();
  c_shape.page_size = 8;
  c_shape.kv_dtype = NEREID_E4M3;
  c_shape.value_dim = 32;
  c_shape.ragged = true;
  auto given = blank<nereid_paged_args>();
  given.q = view(args.q);
  given.cache = {view(args.cache.k), view(args.cache.v)};
  given.block_table = view(args.block_table);
  given.lengths = view(args.lengths);
  given.out = view(args.out);
  given.lse = view(args.lse);
  given.scale = &scale;
  given.scoring = c_shape.scoring = &scoring;
  given.scales = &scales;
  given.query_offsets = view(args.query_offsets);
  given.page_offsets = view(args.page_offsets);

  SUBCASE("not causal") {
    args.causal = false;
    given.non_causal = c_shape.non_causal = true;
  }
  SUBCASE("a tree, whatever the batch") {
    given.tree_mask = view(args.tree_mask = filled(Dtype::i64, {5}, {1, 3, 5, 1, 2}));
    args.batch_invariant = given.batch_invariant = c_shape.batch_invariant = true;
    c_shape.tree_mask = true;
  }
  SUBCASE("few queries") { args.max_queries = given.max_queries = 4; }
  SUBCASE("shared prefixes") {
    args.shared_prefixes = given.shared_prefixes = c_shape.shared_prefixes = true;
  }
  std::size_t bytes = 0;
  ok(nereid_prepare_paged(prepared.get(), &c_shape, &small_limits, nullptr, &bytes));
  CHECK(bytes > 0);
  PagedPlan plan(runtime(), shape);
  const auto planned = c_plan(prepared.get(), c_shape);
  if (args.shared_prefixes) {
    check_invalid(nereid_paged_attention(planned.get(), &given, nullptr), "find_shared_prefixes");
    find_shared_prefixes(plan, args);
    ok(nereid_find_shared_prefixes(planned.get(), &given, nullptr));
  }
  check_same(
      {args.out, args.lse}, [&] { paged_attention(plan, args); },
      [&] { return nereid_paged_attention(planned.get(), &given, nullptr); });
  ok(nereid_paged_plan_check(planned.get()));

  given.lengths = view(filled(Dtype::i32, {2}, {20, -1}));
  given.shared_prefixes = false;
  ok(nereid_paged_attention(planned.get(), &given, nullptr));
  ok(nereid_runtime_synchronize(prepared.get(), nullptr));
  check_invalid(nereid_paged_plan_check(planned.get()), "a length was negative");
}

TEST_CASE_FIXTURE(Pair, "C: append that rotates and quantises") {
  const PagedShape shape{.dtype = Dtype::f16,
                         .q_heads = 4,
                         .kv_heads = 2,
                         .head_dim = 64,
                         .page_size = 2,
                         .kv_dtype = Dtype::e4m3};
  const RopeArgs rotary{.q = halves({2, 4, 64}),
                        .positions = filled(Dtype::i32, {2}, {3, 9}),
                        .q_out = halves({2, 4, 64})};
  const AppendArgs args{
      .k = halves({2, 2, 64}),
      .v = halves({2, 2, 64}),
      .cache = {tensors.poisoned(Dtype::e4m3, {1, 2, 2, 64}),
                tensors.poisoned(Dtype::e4m3, {1, 2, 2, 64})},
      .slots = filled(Dtype::i32, {2}, {1, 0}),
      .scales = {.k = filled(Dtype::f32, {1}, {0.3}), .v = filled(Dtype::f32, {1}, {2})},
      .rotary = rotary};
  auto c_rotary = blank<nereid_rope_args>();
  c_rotary.q = view(rotary.q);
  c_rotary.positions = view(rotary.positions);
  c_rotary.q_out = view(rotary.q_out);
  const nereid_scales scales{{}, view(args.scales.k), view(args.scales.v)};
  const nereid_append_args given{.size = sizeof(given),
                                 .k = view(args.k),
                                 .v = view(args.v),
                                 .cache = {view(args.cache.k), view(args.cache.v)},
                                 .slots = view(args.slots),
                                 .scales = &scales,
                                 .rotary = &c_rotary,
                                 .config = nullptr};
  nereid_paged_shape c_shape = c_paged_shape();
  c_shape.page_size = 2;
  c_shape.kv_dtype = NEREID_E4M3;
  auto rotated = blank<nereid_rope_shape>();
  rotated.dtype = NEREID_F16;
  rotated.q_heads = 4;
  rotated.k_heads = 2;
  rotated.head_dim = 64;
  rotated.out_of_place = true;
  ok(nereid_prepare_rotary_append(prepared.get(), &c_shape, &rotated, &small_limits, nullptr));
  PagedPlan plan(runtime(), shape);
  const auto planned = c_plan(prepared.get(), c_shape);
  check_same(
      {args.cache.k, args.cache.v, rotary.q_out}, [&] { append(plan, args); },
      [&] { return nereid_append(planned.get(), &given, nullptr); });
}

TEST_CASE_FIXTURE(Pair, "C: a step with norms, rotary and slots") {
  const PagedShape shape{
      .dtype = Dtype::f16, .q_heads = 4, .kv_heads = 2, .head_dim = 64, .page_size = 2};
  const RopeArgs rotary{.positions = filled(Dtype::i32, {2}, {3, 9}),
                        .pairing = Pairing::interleaved};
  const StepArgs args{.attention = {.q = halves({2, 4, 64}),
                                    .cache = {halves({1, 2, 2, 64}), halves({1, 2, 2, 64})},
                                    .block_table = filled(Dtype::i32, {2, 1}, {0}),
                                    .lengths = filled(Dtype::i32, {2}, {1, 2}),
                                    .out = halves({2, 4, 64})},
                      .k = halves({2, 2, 64}),
                      .v = halves({2, 2, 64}),
                      .slots = filled(Dtype::i32, {2}, {1, 0}),
                      .rotary = rotary,
                      .q_norm = halves({64}),
                      .k_norm = halves({64}),
                      .norm_eps = 0.5};
  const PagedArgs& paged = args.attention;
  auto attention = blank<nereid_paged_args>();
  attention.q = view(paged.q);
  attention.cache = {view(paged.cache.k), view(paged.cache.v)};
  attention.block_table = view(paged.block_table);
  attention.lengths = view(paged.lengths);
  attention.out = view(paged.out);
  auto angles = blank<nereid_rope_args>();
  angles.positions = view(rotary.positions);
  angles.interleaved = true;
  const nereid_step_args given{sizeof(given),     &attention,        view(args.k),
                               view(args.v),      view(args.slots),  &angles,
                               view(args.q_norm), view(args.k_norm), &args.norm_eps};
  nereid_paged_shape c_shape = c_paged_shape();
  c_shape.page_size = 2;
  auto rotated = blank<nereid_rope_shape>();
  rotated.dtype = NEREID_F16;
  rotated.interleaved = true;
  const nereid_step_shape step{sizeof(step), &c_shape, &rotated, true, true};
  std::size_t bytes = 0;
  ok(nereid_prepare_step(prepared.get(), &step, &small_limits, nullptr, &bytes));
  CHECK(bytes > 0);
  PagedPlan plan(runtime(), shape);
  const auto planned = c_plan(prepared.get(), c_shape);
  check_same(
      {paged.cache.k, paged.cache.v, paged.out}, [&] { attention_step(plan, args); },
      [&] { return nereid_attention_step(planned.get(), &given, nullptr); });
}

TEST_CASE_FIXTURE(Pair, "C: the page pool") {
  using Values = std::vector<double>;
  const auto pool = c_pool(prepared.get());
  const auto values = [&](const nereid_tensor& given) {
    return tensors.download(c::tensor_of("a view", given)).values();
  };
  const auto free_pages = [&] {
    std::int32_t pages = 0;
    ok(nereid_page_pool_free_pages(pool.get(), &pages));
    return pages;
  };
  nereid_paged_cache first{};
  nereid_paged_cache second{};
  ok(nereid_page_pool_cache(pool.get(), 0, &first));
  ok(nereid_page_pool_cache(pool.get(), 1, &second));
  CHECK(std::ranges::equal(std::span(second.v.shape, second.v.rank), std::array{4, 2, 16, 64}));
  CHECK(first.k.data != second.k.data);
  CHECK(first.k.data != first.v.data);

  std::array<nereid_extension, 2> step = {{{0, 20}, {0, 2}}};
  nereid_paged_batch batch{};
  ok(nereid_page_pool_allocate(pool.get(), &step[0].sequence));
  ok(nereid_page_pool_extend(pool.get(), step.data(), 1, &batch));
  ok(nereid_page_pool_fork(pool.get(), step[0].sequence, &step[1].sequence));
  ok(nereid_page_pool_truncate(pool.get(), step[1].sequence, 16));
  CHECK(free_pages() == 2);

  step[0].tokens = 60;
  std::int64_t needed = 0;
  ok(nereid_page_pool_pages_needed(pool.get(), step.data(), 2, &needed));
  CHECK(needed == 4);
  check_status(nereid_page_pool_extend(pool.get(), step.data(), 2, &batch), NEREID_POOL_FULL,
               "pages");

  step[0].tokens = 1;
  ok(nereid_page_pool_extend(pool.get(), step.data(), 2, &batch));
  CHECK(values(batch.positions) == Values{20, 16, 17});
  CHECK(values(batch.lengths) == Values{21, 18});
  CHECK(values(batch.query_offsets) == Values{0, 1, 3});
  CHECK(values(batch.page_offsets) == Values{0, 2, 4});
  const Values pages = values(batch.block_table);
  CHECK(pages.at(0) == pages.at(2));
  CHECK(values(batch.slots) == Values{16 * pages[1] + 4, 16 * pages[3], 16 * pages[3] + 1});

  ok(nereid_page_pool_padded_batch(pool.get(), 3, 4, &batch));
  CHECK(values(batch.lengths) == Values{21, 18, 0});
  CHECK(values(batch.slots).back() == -1);

  std::int32_t length = 0;
  ok(nereid_page_pool_length(pool.get(), step[1].sequence, &length));
  CHECK(length == 18);
  for (const nereid_extension& each : step) ok(nereid_page_pool_free(pool.get(), each.sequence));
  CHECK(free_pages() == 4);
}

TEST_CASE("C: a pool keeps a branch, and has a window unless its options are of 0.1.0") {
  const auto owner = c_runtime();
  const nereid_paged_shape shape = c_paged_shape();
  for (const bool has_window : {true, false}) {
    const nereid_page_pool_options room{
        .size = has_window ? sizeof(room) : offsetof(nereid_page_pool_options, sliding_window),
        .layers = 1,
        .pages = 4,
        .max_length = 100,
        .max_batch = 1,
        .max_tokens = 80,
        .sliding_window = 3};
    const auto pool = owned(nereid_page_pool_create, nereid_page_pool_destroy, owner.get(), &shape,
                            &room, nullptr);
    nereid_extension step = {0, 20};
    nereid_paged_batch batch{};
    ok(nereid_page_pool_allocate(pool.get(), &step.sequence));
    ok(nereid_page_pool_extend(pool.get(), &step, 1, &batch));
    const std::array accepted = {0, 3};
    nereid_branch branch = {step.sequence, 4, 2, nullptr};
    check_status(nereid_page_pool_keep_branches(pool.get(), &branch, 1), NEREID_INVALID_ARGUMENT,
                 "accepted is NULL");
    branch.accepted = accepted.data();
    ok(nereid_page_pool_keep_branches(pool.get(), &branch, 1));
    step.tokens = 1;
    ok(nereid_page_pool_extend(pool.get(), &step, 1, &batch));
    std::int32_t count = 0;
    ok(nereid_page_pool_length(pool.get(), step.sequence, &count));
    CHECK(count == 19);
    ok(nereid_page_pool_free_pages(pool.get(), &count));
    CHECK(count == (has_window ? 3 : 2));
  }
}

}  // namespace
}  // namespace nereid::test
