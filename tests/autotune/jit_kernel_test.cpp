#include <algorithm>
#include <numeric>

#include "autotune/runtime_state.hpp"
#include "jit/nvrtc.hpp"
#include "tests/harness/pretend_gpu.hpp"
#include "tests/harness/sandbox.hpp"
#include "tests/harness/support.hpp"

namespace nereid::test {
namespace {

using Values = std::vector<double>;

Config block_of(int size) { return {.constants = {{"BLOCK", size}}, .num_warps = 1}; }

/// Adds `step` to each value, in place, and counts them in `total`.
KernelDefinition bump_definition() {
  return {
      .name = "bump",
      .source = R"(
            extern "C" __global__ void bump(DTYPE* __restrict__ values, int* total, int n, double step) {
              const int end = min(n, int(blockIdx.x + 1) * BLOCK);
              for (int i = blockIdx.x * BLOCK + threadIdx.x; i < end; i += blockDim.x) {
                values[i] += step;
                atomicAdd(total, 1);
              }
            })",
      .parameters = {{"values", "*DTYPE"}, {"total", "*i32"}, {"n", "i32"}, {"step", "f64"}},
      .grid = [](const Meta& meta) { return Grid{cdiv(meta["n"], meta["BLOCK"])}; },
      .configs = {block_of(32), block_of(64), block_of(256)},
      .key = {"n"},
      .prune =
          [](const Meta& meta) { return meta["BLOCK"] > std::max<std::int64_t>(meta["n"], 32); },
      .reset_to_zero = {"total"},
      .restore_value = {"values"}};
}

/// The tensors of `bump`, whose values start as 5.
struct Bumped {
  explicit Bumped(Runtime& owner, int count = 100)
      : runtime(owner), n(count), values(owner, Dtype::f32, {n}), total(owner, Dtype::i32, {1}) {
    values.write(Values(n, 5));
  }

  /// A call holds views of its lists, so it is lent.
  auto with_call(const auto& use, const Config* config = nullptr) const {
    return use(KernelCall{{values.view(), total.view(), n, 2}, {{"DTYPE", Dtype::f32}}, config});
  }
  void launch(const JitKernel& kernel, const Config* config = nullptr) const {
    with_call([&](const auto& call) { kernel.launch(runtime, call); }, config);
  }
  [[nodiscard]] Choice choice(const JitKernel& kernel, const Config* config = nullptr) const {
    return with_call([&](const auto& call) { return kernel.choice_for(runtime, call); }, config);
  }
  [[nodiscard]] Choice tune(const JitKernel& kernel) const {
    return with_call([&](const auto& call) { return kernel.tune(runtime, call); });
  }
  void check_launches(int launches) const {
    CHECK(values.read() == Values(n, 5 + 2 * launches));
    CHECK(total.read()[0] == n * launches);
  }

  Runtime& runtime;
  int n;
  Buffer values;
  Buffer total;
};

TEST_CASE("own kernel: it is specialised on constants and configs, and never on sizes") {
  Runtime fresh(options());
  const JitKernel bump(bump_definition());
  for (const int n : {0, 1, 100, 1000}) {
    const Bumped bumped(fresh, n);
    bumped.launch(bump);
    bumped.check_launches(1);
  }
  CHECK(fresh.kernels().size() == 1);

  const Bumped bumped(fresh);
  const Config wider = block_of(64);
  bumped.launch(bump, &wider);
  bumped.check_launches(1);
  const Buffer integers(fresh, Dtype::i32, {3});
  bump.launch(fresh, {{integers.view(), bumped.total.view(), 3, 4.0}, {{"DTYPE", Dtype::i32}}});
  CHECK(integers.read() == Values(3, 4));
  CHECK(fresh.kernels().size() == 3);
}

/// Each block writes its own number, plus 127 that it gathers from its threads.
KernelDefinition places_definition() {
  return {
      .name = "places",
      .source =
          "\xEF\xBB\xBF#include \"last.h\"\r\n"
          R"(
        extern "C" __global__ void places(float* out) {
          __shared__ float sums[NUM_WARPS];
          auto& mirror = nereid::hw::shared_memory<float[64]>();
          float sum = 1;
          for (int step = 16; step > 0; step /= 2) sum += __shfl_down_sync(~0U, sum, step);
          if (threadIdx.x % warpSize == 0) sums[threadIdx.x / warpSize] = sum;
          mirror[last - threadIdx.x] = threadIdx.x;
          __syncthreads();
          const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
          if (threadIdx.x == 0) out[block] = block + sums[0] + sums[1] + mirror[0];
        #ifdef __CUDA_ARCH__
          if (__clusterSizeInBlocks() != NUM_CTAS) out[block] = -1;
        #endif
        })",
      .headers = {{"last.h", "constexpr int last = 63;"}},
      .parameters = {{"out", "*f32"}},
      .grid =
          [](const Meta& meta) {
            const Tensor& out = meta.tensor("out");
            return Grid{out.size(2) / meta.config.num_ctas, out.size(1), out.size(0)};
          },
      .heuristics = [](Specialisation& spec,
                       const Meta&) { spec.shared_bytes = sizeof(float) * spec.threads; },
      .configs = {{.num_warps = 2, .num_ctas = 2}},
  };
}

TEST_CASE("own kernel: three axes, clusters, shared memory and headers" * needs_hopper()) {
  const JitKernel places(places_definition());
  const Buffer out(runtime(), Dtype::f32, {2, 3, 4});
  places.launch(runtime(), {{out.view()}});
  Values expected(24);
  std::iota(expected.begin(), expected.end(), 64 + 63);
  CHECK(out.read() == expected);
}

TEST_CASE("own kernel: a list of parameters that is not the function's does not compile") {
  KernelDefinition definition = bump_definition();
  definition.parameters[3].type = "f32";
  check_error(ErrorCode::compile_failed, {"the definition gives step the type f32"},
              [&] { Bumped(runtime()).launch(JitKernel(definition)); });
}

TEST_CASE("own kernel: NVRTC takes the same sources, and checks their parameters" *
          doctest::test_suite("host")) {
  const Chip chip = Chip::named("sm_90a");
  const jit::Nvrtc nvrtc(chip, options().nvrtc, 0);
  const auto ptx_of = [&](const KernelDefinition& definition) {
    const Key key({{"DTYPE", Dtype::f32}}, {{"n", 1}});
    const JitKernel kernel(definition);
    const jit::KernelSpec spec = kernel.operation().spec(key, definition.configs[0], chip);
    return nvrtc.build(nvrtc.recipe(spec)).ptx;
  };
  check_words(ptx_of(places_definition()), {".entry places("});
  KernelDefinition bump = bump_definition();
  check_words(ptx_of(bump), {".entry bump("});
  bump.parameters[2].type = "i64";
  bump.parameters.pop_back();
  check_error(ErrorCode::compile_failed, {"lists 3 parameters", "gives n the type i64"},
              [&] { ptx_of(bump); });
  bump = bump_definition();
  bump.parameters[3].type = "struct[12]";
  check_error(ErrorCode::compile_failed, {"gives step the type struct[12]"}, [&] { ptx_of(bump); });
}

TEST_CASE("own kernel: one that is made where another was runs its own code") {
  const Bumped bumped(runtime());
  for (const int block : {32, 64, 32, 64}) {
    KernelDefinition definition = bump_definition();
    definition.prune = [block](const Meta& meta) { return meta["BLOCK"] != block; };
    CHECK(bumped.choice(JitKernel(definition)).config == block_of(block));
  }
}

TEST_CASE("own kernel: prepare loads what every smaller call needs") {
  RuntimeOptions strict = options();
  strict.require_prepared = true;
  Runtime prepared(strict);
  KernelDefinition definition = bump_definition();
  std::ranges::reverse(definition.configs);
  const JitKernel bump(definition);
  bump.prepare(prepared, {{nullptr, nullptr, 100, 0}, {{"DTYPE", Dtype::f32}}});
  CHECK(prepared.kernels().size() == 2);
  for (const int n : {1, 128}) Bumped(prepared, n).launch(bump);
  check_error(ErrorCode::not_prepared, {"bump"}, [&] { Bumped(prepared, 129).launch(bump); });
}

TEST_CASE("own kernel: prepare passes over sizes that every config is pruned for") {
  Runtime fresh(options());
  KernelDefinition definition = bump_definition();
  definition.prune = [](const Meta& meta) { return meta["BLOCK"] > meta["n"]; };
  const JitKernel bump(definition);
  bump.prepare(fresh, {{nullptr, nullptr, 100, 0}, {{"DTYPE", Dtype::f32}}});
  CHECK(fresh.kernels().size() == 1);
  check_error(ErrorCode::unsupported, {"it is pruned"},
              [&] { bump.prepare(fresh, {{nullptr, nullptr, 16, 0}, {{"DTYPE", Dtype::f32}}}); });
}

TEST_CASE("own kernel: compile fills a cache with each config that is kept") {
  Sandbox sandbox;
  const JitKernel bump(bump_definition());
  Runtime builder(sandbox.options());
  bump.compile(builder, {{nullptr, nullptr, 100, 0}, {{"DTYPE", Dtype::f32}}},
               on_gpu() ? builder.device().arch : "sm_80");
  CHECK(builder.state().disk().keys().size() == 2);
  const Config wider = block_of(64);
  if (on_gpu()) CHECK_FALSE(Bumped(builder).choice(bump, &wider).kernel.compiled);
}

TEST_CASE("own kernel: it takes a struct, an early start and a call's grid") {
  struct Line {
    double start;
    int step;
  };
  const JitKernel draw(
      {.name = "draw",
       .source = R"(
        struct Line { double start; int step; };
        extern "C" __global__ void draw(bool on, const __grid_constant__ Line line, float* out) {
          nereid::hw::wait_for_prior_grid();
          if (on && threadIdx.x == 0) out[blockIdx.x] = line.start + line.step * int(blockIdx.x);
        })",
       .parameters = {{"on", "i1"}, {"line", struct_type<Line>()}, {"out", "*f32"}},
       .launch_pdl = true});
  const Buffer out(runtime(), Dtype::f32, {4});
  const Line line{0.5, -2};
  draw.launch(runtime(), {.arguments = {true, by_value(line), out.view()}, .grid = Grid{3}});
  CHECK(out.read() == Values{0.5, -1.5, -3.5, 0});

  const auto refused = [&](std::initializer_list<KernelArgument> arguments,
                           std::string_view cause) {
    check_error(ErrorCode::invalid_argument, {cause},
                [&] { draw.launch(runtime(), {.arguments = arguments, .grid = Grid{}}); });
  };
  refused({true, by_value(line.step), out.view()}, "a struct of 16 bytes");
  refused({true, 1, out.view()}, "a struct of 16 bytes");
  refused({true, by_value(line), by_value(line)}, "out takes a tensor");
}

TEST_CASE("own kernel: a wrong definition is refused, with the cause") {
  const auto refused = [](std::string_view cause,
                          const std::function<void(KernelDefinition&)>& change) {
    KernelDefinition definition = bump_definition();
    change(definition);
    check_error(ErrorCode::invalid_argument, {cause}, [&] { const JitKernel kernel(definition); });
  };
  refused("cannot be a name", [](auto& it) { it.name = "a\"b"; });
  refused("cannot be a name", [](auto& it) { it.configs = {{{{"A = 1; int B", 1}}}}; });
  refused("cannot be a name", [](auto& it) { it.record_name = "a: b"; });
  refused("the name n is already taken", [](auto& it) { it.configs = {{{{"n", 1}}}}; });
  refused("has no source", [](auto& it) { it.source.clear(); });
  refused("takes no outputs", [](auto& it) { it.trial = [](auto&&...) { return nullptr; }; });
  refused("name what it writes in outputs",
          [](auto& it) { it.restore_value = it.reset_to_zero = {}; });
  refused("tolerance must be 0 or more", [](auto& it) { it.tolerance = -1; });
  refused("but not both", [](auto& it) { it.configs_yaml = "defaults: [{}]"; });
  refused("must set the same constants", [](auto& it) { it.configs.emplace_back(); });
  refused("is a field of Config", [](auto& it) { it.configs[0].constants["num_warps"] = 1; });
  refused("no integer parameter named 'step'", [](auto& it) { it.key = {"step"}; });
  refused("no pointer parameter named 'vales'", [](auto& it) { it.restore_value = {"vales"}; });
  refused("does not use NUM_STAGES", [](auto& it) { it.configs[1].num_stages = 2; });
  refused("does not use NUM_CTAS", [](auto& it) { it.configs[1].num_ctas = 2; });
  refused("num_warps must be from 1 to 32", [](auto& it) { it.configs[1].num_warps = 64; });
  refused("null byte", [](auto& it) { it.source += '\0'; });
}

TEST_CASE("own kernel: a wrong call is refused, with the cause") {
  const JitKernel bump(bump_definition());
  const Bumped bumped(runtime());
  const Tensor& values = bumped.values.view();
  const Tensor& total = bumped.total.view();
  const auto refused = [&](const KernelCall& call, std::string_view cause) {
    check_error(ErrorCode::invalid_argument, {cause}, [&] { bump.launch(runtime(), call); });
  };
  const KernelConstant f32{"DTYPE", Dtype::f32};
  refused({{values, total, 1, 1}}, "values points to DTYPE, so the call must give that constant");
  refused({{values, total, 1, 1}, {{"DTYPE", 1}}}, "DTYPE is not a dtype");
  refused({{values, total, 1, 1}, {f32, {"FINGERPRINT", 1}}}, "FINGERPRINT is already taken");
  for (const KernelConstant& extra : {KernelConstant("BLOCK", 1), {"step", 1}, f32}) {
    check_error(ErrorCode::unsupported, {extra.name(), "is already taken"},
                [&] { bump.launch(runtime(), {{values, total, 1, 1}, {f32, extra}}); });
  }
  refused({{values, total, 1, 1}, {{"DTYPE", Dtype::f16}}}, "points to f16, but its tensor is f32");
  refused({{values, total, 1}, {f32}}, "takes 4 arguments, not 3");
  refused({{values, total, -1, 1}, {f32}}, "n is in the key");
  refused({{values.data(), total, 1, 1}, {f32}}, "tuning resets values");
  refused({{values, Tensor(total.data(), Dtype::i32, {2}, {2}), 1, 1}, {f32}}, "total to be dense");
  const Config pruned = block_of(256);
  refused({{values, total, 1, 1}, {f32}, &pruned}, "it is pruned");
  KernelDefinition gridless = bump_definition();
  gridless.grid = nullptr;
  check_error(ErrorCode::invalid_argument, {"has no grid"},
              [&] { bumped.launch(JitKernel(gridless)); });
  bumped.check_launches(0);
}

TEST_CASE("own kernel: tuning leaves the tensors in order, and a record for this source" *
          doctest::test_suite("host")) {
  Sandbox sandbox;
  const auto with_gpu = [&](bool autotune, const std::function<void(Runtime&)>& body) {
    Runtime gpu({.cache_dir = sandbox.cache_dir(), .interpret = true, .autotune = autotune});
    pretend_gpu(gpu, [](const jit::KernelSpec& spec) {
      return 1000 - std::get<std::int64_t>(spec.constants.at("BLOCK"));
    });
    body(gpu);
  };
  KernelDefinition definition = bump_definition();
  const JitKernel bump(definition);
  with_gpu(true, [&](Runtime& gpu) {
    Bumped bumped(gpu);
    bumped.total.write(Values{77});
    bumped.launch(bump);
    bumped.check_launches(1);
    CHECK(bumped.choice(bump).config == block_of(64));  // The fastest is pruned for this size.
    CHECK(gpu.kernels().size() == 2);
    bumped.launch(bump);
    bumped.check_launches(2);

    // With one config there is nothing to tune, so a kernel in place needs no restore_value.
    KernelDefinition single = bump_definition();
    single.configs.resize(1);
    single.restore_value = single.reset_to_zero = {};
    bumped.launch(JitKernel(single));
    bumped.check_launches(3);
  });
  with_gpu(false, [&](Runtime& gpu) {
    // The record serves other sizes too, but only those that are pruned alike.
    CHECK(Bumped(gpu, 64).choice(bump).source == ConfigSource::tuning_record);
    CHECK(Bumped(gpu, 32).choice(bump).source == ConfigSource::shipped_default);
    const Choice choice = Bumped(gpu, 128).choice(bump);
    CHECK(choice.source == ConfigSource::tuning_record);
    CHECK(choice.config == block_of(64));
    CHECK_FALSE(choice.kernel.compiled);

    const Bumped larger(gpu, 256);
    CHECK(larger.tune(bump).config == block_of(256));
    larger.check_launches(0);

    definition.configs.pop_back();
    CHECK(larger.choice(JitKernel(definition)).source == ConfigSource::shipped_default);
  });
}

TEST_CASE("own kernel: tuning on a GPU applies a call exactly once" * needs_gpu()) {
  Sandbox sandbox;
  RuntimeOptions tuning = sandbox.options();
  tuning.autotune = true;
  Runtime gpu(tuning);
  const JitKernel bump(bump_definition());
  const Bumped bumped(gpu, 10000);
  bumped.launch(bump);
  bumped.check_launches(1);
  CHECK(bumped.choice(bump).source == ConfigSource::tuning_record);
  CHECK(sandbox.warnings.empty());
}

TEST_CASE("own kernel: the example runs") {
  const ProcessResult result = Sandbox().run("nereid_own_kernel", {});
  CHECK_MESSAGE(result.status == 0, result.errors);
  check_words(result.output, {"y ends in 3, with BLOCK=256 num_warps=4"});
}

}  // namespace
}  // namespace nereid::test
