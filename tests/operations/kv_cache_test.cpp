#include <algorithm>
#include <cmath>

#include "autotune/records.hpp"
#include "operations/kv_cache/attention.hpp"
#include "operations/paged/operation.hpp"
#include "tests/harness/pretend_gpu.hpp"
#include "tests/harness/sandbox.hpp"
#include "tests/harness/support.hpp"

namespace nereid::test {
namespace {

constexpr int dim = 64;

Tensor integers(Workspace& workspace, const std::vector<double>& values) {
  return workspace.filled(Dtype::i32, {std::ssize(values)}, values);
}

/// Two sequences with one query of zeros each, so that an output is the mean of the values seen.
/// Token j of row r of the cache has the value 100 r + j, and the new ones have 1000.
KvCacheArgs step(Workspace& workspace, int room) {
  std::vector<double> values;
  for (int token = 0; token < 3 * room; ++token)
    values.insert(values.end(), dim, token / room * 100 + token % room);  // NOLINT(*-division)
  return {.q = workspace.filled(Dtype::f32, {2, 1, 1, dim}, std::array{0.0}),
          .k_cache = workspace.normal(Dtype::f32, {3, room, 1, dim}),
          .v_cache = workspace.filled(Dtype::f32, {3, room, 1, dim}, values),
          .out = workspace.poisoned(Dtype::f32, {2, 1, 1, dim}),
          .k = workspace.normal(Dtype::f32, {2, 1, 1, dim}),
          .v = workspace.filled(Dtype::f32, {2, 1, 1, dim}, std::array{1000.0})};
}

std::vector<double> means(Workspace& workspace, const KvCacheArgs& args, Runtime& on = runtime()) {
  const auto allocate = [&](std::size_t bytes) {
    return workspace.poisoned(Dtype::i8, {static_cast<std::int64_t>(bytes)}).data();
  };
  kv_cache_attention(on, args, allocate, nullptr);
  return workspace.download(args.out.select(3, 0)).values();
}

TEST_CASE("attention over a cache appends to the rows that it is given, and skips their padding") {
  Workspace workspace(runtime());
  KvCacheArgs args = step(workspace, 48);
  args.cached = integers(workspace, {47, 3});
  args.rows = integers(workspace, {2, 0});
  args.left_padding = workspace.filled(Dtype::i64, {2}, std::array{45.0, 0.0});
  const std::vector<double> out = means(workspace, args);
  CHECK(out[0] == doctest::Approx((245 + 246 + 1000) / 3.0));
  CHECK(out[1] == doctest::Approx((0 + 1 + 2 + 1000) / 4.0));
  const HostTensor cache = workspace.download(args.v_cache);
  CHECK(cache.at({2, 47, 0, 0}) == 1000);
  CHECK(cache.at({0, 3, 0, 0}) == 1000);
  CHECK(std::ranges::count(cache.values(), 1000) == 2 * dim);
}

TEST_CASE(
    "a sequence that overflows its row of a cache, or has none, gives NaN and writes nothing") {
  Workspace workspace(runtime());
  KvCacheArgs args = step(workspace, 48);
  args.cached = integers(workspace, {48, 3});
  args.rows = integers(workspace, {0, 3});
  for (const double mean : means(workspace, args)) CHECK(std::isnan(mean));
  CHECK(std::ranges::count(workspace.download(args.v_cache).values(), 1000) == 0);

  args.cached = {};
  args.cached_by_all = 48;
  check_error(ErrorCode::invalid_argument, {"room for 48"}, [&] { means(workspace, args); });
}

TEST_CASE("a step over a cache is one launch for a few new tokens" * doctest::test_suite("host")) {
  Runtime counted(interpreter().options());
  int launches = 0;
  pretend_gpu(counted, [](auto&) { return 1; }, [&](auto&) { return ++launches != 0; });
  Workspace workspace(interpreter());
  KvCacheArgs args = step(workspace, 48);
  args.cached_by_all = 1;
  args.cos = args.sin = workspace.normal(Dtype::f32, {48, dim / 2});
  for (Tensor* tensor : {&args.q, &args.out, &args.k, &args.v}) *tensor = tensor->slice(0, 0, 1);
  CHECK(means(workspace, args, counted)[0] == doctest::Approx(500));
  CHECK(launches == 1);

  args.k = workspace.normal(Dtype::f32, {1, 9, 1, dim});
  args.v = workspace.filled(Dtype::f32, {1, 9, 1, dim}, std::array{1000.0});
  CHECK(means(workspace, args, counted)[0] == doctest::Approx(900));
  CHECK(launches == 2);
}

TEST_CASE("a step over a cache takes paged attention's tuned config, but not its kernel" *
          doctest::test_suite("host")) {
  Workspace workspace(interpreter());
  KvCacheArgs args = step(workspace, 48);
  args.cached_by_all = 1;
  const Tensor pool = workspace.normal(Dtype::f32, {6, 1, 16, dim});
  const Key key = key_of(PagedPlan(interpreter(), {Dtype::f32, 1, 1, dim}),
                         {.q = args.q.select(1, 0),
                          .cache = {pool, pool},
                          .block_table = workspace.poisoned(Dtype::i32, {2, 3}),
                          .lengths = integers(workspace, {2, 2}),
                          .out = args.out.select(1, 0)});
  Sandbox sandbox;
  RuntimeOptions options = sandbox.options();
  options.interpret = true;
  Log log(options.log);
  const Config config = {{{"USE_TMA", 0}, {"BLOCK_WIDTH", 16}}, 2, 3};
  autotune::Records(options.cache_dir, "Pretend GPU", log).store("paged", key, {config, 1});

  for (const bool autotune : {false, true}) {
    CAPTURE(autotune);
    options.autotune = autotune;
    Runtime tuned(options);
    pretend_gpu(tuned, [](auto&) { return 1; });
    CHECK(means(workspace, args, tuned)[1] == doctest::Approx(550));
    const auto kernels_named = [&](std::string_view name) {
      std::vector<KernelInfo> kernels = tuned.kernels();
      std::erase_if(kernels, [&](const KernelInfo& kernel) { return kernel.name != name; });
      return kernels;
    };
    const std::vector<KernelInfo> loaded = kernels_named("nereid_paged");
    REQUIRE(loaded.size() == 1);
    check_words(loaded[0].constants, {"CACHE_BATCH=2", "NUM_STAGES=3", "NUM_WARPS=2"});

    // Paged attention still gets its own kernel, once it is called.
    const Choice plain = paged_kernel().select(tuned, key).choice();
    CHECK(plain.source == ConfigSource::tuning_record);
    CHECK(plain.kernel.name == "nereid_paged");
    CHECK(kernels_named("nereid_paged").size() == 2);
  }
}

TEST_CASE("caches of different lengths share their kernels") {
  Workspace workspace(runtime());
  std::vector<std::size_t> loaded;
  for (const int room : {16, 19, 32}) {
    KvCacheArgs args = step(workspace, room);
    args.cached_by_all = 1;
    CHECK(means(workspace, args)[1] == doctest::Approx(550));
    loaded.push_back(runtime().kernels().size());
  }
  CHECK(loaded.back() == loaded.front());
}

TEST_CASE("a batch-invariant step over a cache has the same bits alone and in a batch") {
  Workspace workspace(runtime());
  const Tensor q = workspace.normal(Dtype::f32, {20, 1, 1, dim});
  const Tensor cache = workspace.normal(Dtype::f32, {20, 2000, 1, dim});
  const Tensor lengths = workspace.filled(Dtype::i32, {20}, std::array{2000.0});
  for (const bool has_lengths : {true, false}) {
    const auto first_of = [&](std::int64_t batch) {
      const KvCacheArgs args = {.q = q.slice(0, 0, batch),
                                .k_cache = cache,
                                .v_cache = cache,
                                .out = workspace.poisoned(Dtype::f32, {batch, 1, 1, dim}),
                                .cached = has_lengths ? lengths.slice(0, 0, batch) : Tensor(),
                                .batch_invariant = true};
      means(workspace, args);
      return workspace.download(args.out.select(0, 0)).values();
    };
    CHECK(first_of(1) == first_of(20));
  }
}

TEST_CASE("a step over an i8 cache, which has no scales, takes no new tokens") {
  Workspace workspace(runtime());
  KvCacheArgs args = step(workspace, 48);
  args.cached_by_all = 1;
  for (Tensor* each : {&args.q, &args.out, &args.k, &args.v})
    *each = workspace.filled(Dtype::f16, {2, 1, 1, dim}, std::array{0.4});
  for (Tensor* each : {&args.k_cache, &args.v_cache})
    *each = workspace.normal(Dtype::i8, {3, 48, 1, dim});
  check_error(ErrorCode::invalid_argument, {"i8", "scales"}, [&] { means(workspace, args); });
}

}  // namespace
}  // namespace nereid::test
