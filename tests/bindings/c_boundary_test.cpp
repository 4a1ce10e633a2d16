// What the C API does with failures, and with arguments that make no sense.
#include <thread>

#include "tests/bindings/c_support.hpp"
#include "tests/harness/sandbox.hpp"

namespace nereid::test {
namespace {

constexpr std::array<std::int64_t, 3> heads = {2, 4, 64};

struct Handles {
  Owned<nereid_runtime> runtime = c_runtime();
  nereid_paged_shape shape = c_paged_shape();
  Owned<nereid_paged_plan> plan = c_plan(runtime.get(), shape);
  Owned<nereid_page_pool> pool = c_pool(runtime.get());
  Owned<nereid_buffer> q = buffer(NEREID_F16, heads);
  Owned<nereid_buffer> positions = buffer(NEREID_I32, std::span(heads).first(1));

  [[nodiscard]] Owned<nereid_buffer> buffer(nereid_dtype dtype,
                                            std::span<const std::int64_t> sizes) const {
    return owned(nereid_buffer_create, nereid_buffer_destroy, runtime.get(), dtype, sizes.data(),
                 sizes.size(), nullptr);
  }

  [[nodiscard]] nereid_rope_args rope_args() const {
    auto args = blank<nereid_rope_args>();
    ok(nereid_buffer_view(q.get(), &args.q));
    ok(nereid_buffer_view(positions.get(), &args.positions));
    return args;
  }
};

/// Calls the function once for each pointer, with NULL in its place. `nullptr` itself marks a
/// pointer that is optional.
template <class... Arguments>
void check_nulls(auto function, Arguments... arguments) {
  const auto without = [&]<std::size_t Index>() {
    if constexpr (std::is_pointer_v<std::tuple_element_t<Index, std::tuple<Arguments...>>>) {
      std::tuple changed(arguments...);
      std::get<Index>(changed) = nullptr;
      check_invalid(std::apply(function, changed), "is NULL");
    }
  };
  [&]<std::size_t... Index>(std::index_sequence<Index...>) {
    (without.template operator()<Index>(), ...);
  }(std::index_sequence_for<Arguments...>());
}

TEST_CASE_FIXTURE(Handles, "C: NULL is refused for each pointer that a function needs") {
  nereid_runtime* const owner = runtime.get();
  nereid_runtime* new_runtime = nullptr;
  nereid_device_info info{};
  check_nulls(nereid_runtime_create, nullptr, &new_runtime);
  check_nulls(nereid_runtime_device, owner, nullptr, &info);
  check_nulls(nereid_runtime_synchronize, owner, nullptr);

  const nereid_setting setting{"num_warps", 4};
  nereid_config* config = nullptr;
  check_nulls(nereid_config_create, &setting, 1, &config);

  nereid_buffer* new_buffer = nullptr;
  nereid_tensor view{};
  std::array<double, 2> values = {1, 2};
  check_nulls(nereid_buffer_create, owner, NEREID_F16, heads.data(), 3, nullptr, &new_buffer);
  check_nulls(nereid_buffer_view, q.get(), &view);
  check_nulls(nereid_buffer_write, positions.get(), values.data(), 2);
  check_nulls(nereid_buffer_read, positions.get(), values.data(), 2);

  nereid_rope_frequencies* frequencies = nullptr;
  const nereid_rope_args rope = rope_args();
  auto rope_shape = blank<nereid_rope_shape>();
  rope_shape.dtype = NEREID_F16;
  check_nulls(nereid_rope_frequencies_create, 64, 1e4, nullptr, &frequencies);
  check_nulls(nereid_rope_frequencies_from_radians, values.data(), 2, 1.0, &frequencies);
  check_nulls(nereid_rope, owner, &rope, nullptr);
  check_nulls(nereid_prepare_rope, owner, &rope_shape, nullptr, nullptr);

  nereid_score_function* function = nullptr;
  const auto source = blank<nereid_score_source>();
  const auto flash = blank<nereid_flash_args>();
  const auto merge = blank<nereid_merge_args>();
  auto flash_shape = blank<nereid_flash_shape>();
  auto merge_shape = blank<nereid_merge_shape>();
  flash_shape.dtype = merge_shape.dtype = NEREID_F16;
  check_nulls(nereid_score_function_create, &source, &function);
  check_nulls(nereid_flash_attention, owner, &flash, nullptr);
  check_nulls(nereid_prepare_flash, owner, &flash_shape, nullptr, nullptr);
  check_nulls(nereid_merge, owner, &merge, nullptr);
  check_nulls(nereid_prepare_merge, owner, &merge_shape, nullptr, nullptr);

  nereid_paged_plan* new_plan = nullptr;
  const auto paged = blank<nereid_paged_args>();
  const auto append = blank<nereid_append_args>();
  check_nulls(nereid_paged_plan_create, owner, &shape, nullptr, &new_plan);
  check_nulls(nereid_paged_plan_check, plan.get());
  check_nulls(nereid_paged_attention, plan.get(), &paged, nullptr);
  check_nulls(nereid_find_shared_prefixes, plan.get(), &paged, nullptr);
  check_nulls(nereid_append, plan.get(), &append, nullptr);
  auto step = blank<nereid_step_args>();
  auto step_shape = blank<nereid_step_shape>();
  check_invalid(nereid_attention_step(plan.get(), &step, nullptr), "attention is NULL");
  check_invalid(nereid_prepare_step(owner, &step_shape, nullptr, nullptr, nullptr),
                "paged is NULL");
  step.attention = &paged;
  step_shape.paged = &shape;
  check_nulls(nereid_attention_step, plan.get(), &step, nullptr);
  check_nulls(nereid_prepare_step, owner, &step_shape, nullptr, nullptr, nullptr);
  check_nulls(nereid_prepare_paged, owner, &shape, nullptr, nullptr, nullptr);
  check_nulls(nereid_prepare_rotary_append, owner, &shape, &rope_shape, nullptr, nullptr);

  nereid_page_pool* new_pool = nullptr;
  const auto room = blank<nereid_page_pool_options>();
  nereid_extension extension{0, 1};
  ok(nereid_page_pool_allocate(pool.get(), &extension.sequence));
  nereid_sequence other = 0;
  nereid_paged_cache cache{};
  nereid_paged_batch batch{};
  std::int32_t count = 0;
  std::int64_t pages = 0;
  check_nulls(nereid_page_pool_create, owner, &shape, &room, nullptr, &new_pool);
  check_nulls(nereid_page_pool_cache, pool.get(), 0, &cache);
  check_nulls(nereid_page_pool_allocate, pool.get(), &other);
  check_nulls(nereid_page_pool_fork, pool.get(), extension.sequence, &other);
  check_nulls(nereid_page_pool_truncate, pool.get(), extension.sequence, 0);
  const nereid_branch branch = {extension.sequence, 0, 0, nullptr};
  check_nulls(nereid_page_pool_keep_branches, pool.get(), &branch, 1);
  check_nulls(nereid_page_pool_free, pool.get(), extension.sequence);
  check_nulls(nereid_page_pool_extend, pool.get(), &extension, 1, &batch);
  check_nulls(nereid_page_pool_padded_batch, pool.get(), 1, 1, &batch);
  check_nulls(nereid_page_pool_length, pool.get(), extension.sequence, &count);
  check_nulls(nereid_page_pool_free_pages, pool.get(), &count);
  check_nulls(nereid_page_pool_pages_needed, pool.get(), &extension, 1, &pages);

  ok(nereid_page_pool_length(pool.get(), extension.sequence, &count));
  CHECK(count == 0);

  nereid_runtime_destroy(nullptr);
  nereid_config_destroy(nullptr);
  nereid_buffer_destroy(nullptr);
  nereid_rope_frequencies_destroy(nullptr);
  nereid_score_function_destroy(nullptr);
  nereid_paged_plan_destroy(nullptr);
  nereid_page_pool_destroy(nullptr);
}

/// `call` takes a pointer to the struct.
template <class T>
void check_size_is_read(const auto& call) {
  for (const std::size_t size : {std::size_t{0}, sizeof(T) - 1, SIZE_MAX}) {
    T value{};
    value.size = size;
    check_invalid(call(&value), "set it to its sizeof");
  }
  struct {
    T known{};
    std::int64_t later = 1;
  } larger;
  larger.known.size = sizeof(larger);
  check_status(call(&larger.known), NEREID_UNSUPPORTED, "a later Nereid");
}

TEST_CASE_FIXTURE(Handles, "C: every struct's size is checked") {
  nereid_runtime* const owner = runtime.get();
  const auto check_call = [&]<class Handle, class T>(
                              nereid_status (*call)(Handle*, const T*, nereid_stream),
                              Handle* handle) {
    check_size_is_read<T>([&](const T* args) { return call(handle, args, nullptr); });
  };
  check_call(nereid_rope, owner);
  check_call(nereid_flash_attention, owner);
  check_call(nereid_merge, owner);
  check_call(nereid_paged_attention, plan.get());
  check_call(nereid_find_shared_prefixes, plan.get());
  check_call(nereid_append, plan.get());
  check_call(nereid_attention_step, plan.get());

  check_size_is_read<nereid_rope_shape>(
      [&](auto* given) { return nereid_prepare_rope(owner, given, nullptr, nullptr); });
  check_size_is_read<nereid_flash_shape>(
      [&](auto* given) { return nereid_prepare_flash(owner, given, nullptr, nullptr); });
  check_size_is_read<nereid_merge_shape>(
      [&](auto* given) { return nereid_prepare_merge(owner, given, nullptr, nullptr); });
  check_size_is_read<nereid_paged_shape>(
      [&](auto* given) { return nereid_prepare_paged(owner, given, nullptr, nullptr, nullptr); });
  check_size_is_read<nereid_step_shape>(
      [&](auto* given) { return nereid_prepare_step(owner, given, nullptr, nullptr, nullptr); });
  check_size_is_read<nereid_limits>(
      [&](auto* given) { return nereid_prepare_paged(owner, &shape, given, nullptr, nullptr); });
  check_size_is_read<nereid_scoring>([&](auto* given) {
    auto args = blank<nereid_flash_args>();
    args.scoring = given;
    return nereid_flash_attention(owner, &args, nullptr);
  });
  check_size_is_read<nereid_rope_args>([&](auto* given) {
    auto args = blank<nereid_append_args>();
    args.rotary = given;
    return nereid_append(plan.get(), &args, nullptr);
  });
  check_size_is_read<nereid_runtime_options>([](auto* given) {
    nereid_runtime* made = nullptr;
    return nereid_runtime_create(given, &made);
  });
  check_size_is_read<nereid_rope_scaling>([](auto* given) {
    nereid_rope_frequencies* made = nullptr;
    return nereid_rope_frequencies_create(64, 1e4, given, &made);
  });
  check_size_is_read<nereid_score_source>([](auto* given) {
    nereid_score_function* made = nullptr;
    return nereid_score_function_create(given, &made);
  });
  check_size_is_read<nereid_page_pool_options>([&](auto* given) {
    nereid_page_pool* made = nullptr;
    return nereid_page_pool_create(owner, &shape, given, nullptr, &made);
  });
}

TEST_CASE_FIXTURE(Handles, "C: a later version's struct is taken if it leaves its new fields out") {
  struct {
    nereid_rope_args known;
    std::int64_t later;
  } larger{rope_args(), 0};
  larger.known.size = sizeof(larger);
  CHECK(nereid_rope(runtime.get(), &larger.known, nullptr) == NEREID_OK);
  ok(nereid_runtime_synchronize(runtime.get(), nullptr));
}

TEST_CASE_FIXTURE(Handles, "C: a tensor that makes no sense is refused") {
  const auto check = [&](std::string_view words, const auto& spoil) {
    nereid_rope_args args = rope_args();
    spoil(args.q);
    check_invalid(nereid_rope(runtime.get(), &args, nullptr), words);
  };
  for (const int rank : {0, -1, 6, INT32_MAX})
    check("the rank of q", [&](nereid_tensor& q) { q.rank = rank; });
  for (const int dtype : {0, -1, 9, 257})
    check("q needs a nereid_dtype", [&](nereid_tensor& q) { q.dtype = dtype; });
  check("negative size", [](nereid_tensor& q) { q.shape[1] = -4; });
  check("2^56", [](nereid_tensor& q) { q.shape[0] = INT64_MAX; });
  check("q has a null pointer", [](nereid_tensor& q) { q.data = nullptr; });
  check("is missing", [](nereid_tensor& q) { q = {}; });
}

TEST_CASE_FIXTURE(Handles, "C: counts, names and choices that make no sense are refused") {
  nereid_runtime* const owner = runtime.get();
  std::array<double, 2> values{};
  for (const int count : {-1, INT32_MAX}) {
    auto merge = blank<nereid_merge_args>();
    const nereid_attention_result part{};
    merge.parts = &part;
    merge.part_count = count;
    check_invalid(nereid_merge(owner, &merge, nullptr), "parts can");

    auto scoring = blank<nereid_scoring>();
    scoring.function_tensors = &part.out;
    scoring.function_tensor_count = count;
    auto paged = blank<nereid_paged_args>();
    paged.scoring = &scoring;
    check_invalid(nereid_paged_attention(plan.get(), &paged, nullptr), "function_tensors can");

    auto source = blank<nereid_score_source>();
    source.tensor_count = count;
    nereid_score_function* function = nullptr;
    check_invalid(nereid_score_function_create(&source, &function), "tensors can");

    nereid_buffer* made = q.get();
    check_invalid(nereid_buffer_create(owner, NEREID_F16, heads.data(), count, nullptr, &made),
                  "shape can");
    CHECK(made == nullptr);
    check_invalid(nereid_buffer_read(q.get(), values.data(), count), "holds 512 values");
    check_invalid(nereid_buffer_write(q.get(), values.data(), count), "values");

    nereid_rope_frequencies* frequencies = nullptr;
    check_invalid(nereid_rope_frequencies_create(count, 1e4, nullptr, &frequencies), "rotary_dim");
    CHECK(nereid_rope_frequencies_from_radians(values.data(), count, 1, &frequencies) ==
          NEREID_INVALID_ARGUMENT);
  }

  auto options = blank<nereid_runtime_options>();
  options.autotune = 3;
  nereid_runtime* made = nullptr;
  check_invalid(nereid_runtime_create(&options, &made), "autotune must be NEREID_ON");

  auto scaling = blank<nereid_rope_scaling>();
  nereid_rope_frequencies* frequencies = nullptr;
  check_invalid(nereid_rope_frequencies_create(64, 1e4, &scaling, &frequencies),
                "nereid_rope_type");
  scaling.type = NEREID_ROPE_LONG;
  check_invalid(nereid_rope_frequencies_create(64, 1e4, &scaling, &frequencies),
                "short_factors is NULL");

  const nereid_setting nameless{nullptr, 1};
  nereid_config* config = nullptr;
  check_invalid(nereid_config_create(&nameless, 1, &config), "name is NULL");

  const nereid_score_parameter parameter{nullptr, NEREID_F32, 1};
  auto source = blank<nereid_score_source>();
  source.tensors = &parameter;
  source.tensor_count = 1;
  nereid_score_function* function = nullptr;
  check_invalid(nereid_score_function_create(&source, &function), "name is NULL");

  shape.dtype = 0;
  check_invalid(nereid_prepare_paged(owner, &shape, nullptr, nullptr, nullptr),
                "needs a nereid_dtype");

  nereid_paged_batch batch{};
  nereid_paged_cache cache{};
  check_invalid(nereid_page_pool_extend(pool.get(), nullptr, -1, &batch), "extensions cannot");
  check_invalid(nereid_page_pool_cache(pool.get(), 2, &cache), "no layer 2");
  check_invalid(nereid_page_pool_free(pool.get(), 77), "77");
}

TEST_CASE_FIXTURE(Handles, "C: each kind of failure has its status") {
  const nereid_rope_args args = rope_args();
  auto options = blank<nereid_runtime_options>();
  options.cache_dir = "";
  SUBCASE("not prepared") {
    options.require_prepared = NEREID_ON;
    check_status(nereid_rope(c_runtime(options).get(), &args, nullptr), NEREID_NOT_PREPARED,
                 "prepare");
  }
  SUBCASE("no compiler") {
    options.host_compiler = options.nvrtc = "/no/such/compiler";
    check_status(nereid_rope(c_runtime(options).get(), &args, nullptr), NEREID_NO_COMPILER,
                 "/no/such/compiler");
  }
  SUBCASE("an exception that is none of the library's") {
    options.log = [](void*, nereid_log_topic, const char*) {
      throw std::logic_error("from the log");
    };
    check_status(nereid_rope(c_runtime(options).get(), &args, nullptr), NEREID_INTERNAL_ERROR,
                 "from the log");
    options.log = [](void*, nereid_log_topic, const char*) { throw std::bad_alloc(); };
    check_status(nereid_rope(c_runtime(options).get(), &args, nullptr), NEREID_OUT_OF_MEMORY,
                 "memory");
    options.log = [](void*, nereid_log_topic, const char*) { throw 1; };  // NOLINT
    check_status(nereid_rope(c_runtime(options).get(), &args, nullptr), NEREID_INTERNAL_ERROR,
                 "unknown type");
  }
  SUBCASE("a compile error") {
    auto source = blank<nereid_score_source>();
    source.score = "return no_such_name;";
    const auto function =
        owned(nereid_score_function_create, nereid_score_function_destroy, &source);
    auto scoring = blank<nereid_scoring>();
    scoring.function = function.get();
    shape.scoring = &scoring;
    const nereid_limits limits{sizeof(limits), 1, 1};
    check_status(nereid_prepare_paged(runtime.get(), &shape, &limits, nullptr, nullptr),
                 NEREID_COMPILE_FAILED, "no_such_name");
  }
  SUBCASE("unsupported") {
    shape.head_dim = 1000;
    check_status(nereid_prepare_paged(runtime.get(), &shape, nullptr, nullptr, nullptr),
                 NEREID_UNSUPPORTED, "1000");
  }
}

TEST_CASE("C: each thread has its own last error, which a success leaves alone") {
  check_invalid(nereid_paged_plan_check(nullptr), "plan is NULL");
  std::jthread([] {
    CHECK(std::string(nereid_last_error()) == "");
    check_invalid(nereid_runtime_synchronize(nullptr, nullptr), "runtime is NULL");
  }).join();
  std::ignore = c_runtime();
  CHECK(std::string(nereid_last_error()) == "plan is NULL");
}

TEST_CASE_FIXTURE(Handles, "C: handles outlive their runtime") {
  runtime.reset();
  nereid_extension extension{0, 1};
  nereid_paged_batch batch{};
  ok(nereid_page_pool_allocate(pool.get(), &extension.sequence));
  ok(nereid_page_pool_extend(pool.get(), &extension, 1, &batch));
  auto args = blank<nereid_append_args>();
  ok(nereid_page_pool_cache(pool.get(), 0, &args.cache));
  args.k = args.v = {rope_args().q.data, NEREID_F16, 3, {1, 2, 64}, nullptr};
  args.slots = batch.slots;
  ok(nereid_append(plan.get(), &args, nullptr));
  std::array<double, 2> values = {1, 1};
  ok(nereid_buffer_read(positions.get(), values.data(), 2));
  plan.reset();
  pool.reset();
  ok(nereid_buffer_read(positions.get(), values.data(), 2));
  CHECK(values == std::array<double, 2>{});
}

TEST_CASE("C: the example is right, and says what it lacks with no GPU") {
  const Sandbox sandbox;
  const ProcessResult result = sandbox.run("nereid_c_example", {});
  CHECK_MESSAGE(result.status == 0, result.errors);
  check_words(result.output, {std::string(version()), ": 0 of 5376 values are wrong"});

  const ProcessResult refused =
      sandbox.run("nereid_c_example", {}, {"NEREID_INTERPRET=0", "CUDA_VISIBLE_DEVICES="});
  CHECK(refused.status == 1);
  check_words(refused.errors, {"NEREID_INTERPRET=1"});
}

}  // namespace
}  // namespace nereid::test
