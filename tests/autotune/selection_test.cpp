// All that Nereid's own kernels do, as a user does it.
#include <cmath>

#include "autotune/runtime_state.hpp"
#include "nereid/nereid.hpp"
#include "tests/harness/pretend_gpu.hpp"
#include "tests/harness/sandbox.hpp"
#include "tests/harness/support.hpp"

namespace nereid::test {
namespace {

using Values = std::vector<double>;

Key size_key(std::int64_t count) { return {{{"DTYPE", Dtype::f32}}, {{"count", count}}}; }

/// Doubles values in place. With a BLOCK of 128 it is wrong.
class Doubler {
 public:
  [[nodiscard]] KernelDefinition definition() const {
    return {.name = "twice",
            .source = R"(
              extern "C" __global__ void twice(DTYPE* values) {
                values[blockIdx.x * BLOCK + threadIdx.x] *= BLOCK == 128 ? 3 : FACTOR;
              })",
            .parameters = {{"values", "*DTYPE"}},
            .heuristics =
                [](Specialisation& spec, const Meta& meta) {
                  if (meta["BLOCK"] > meta["count"])
                    throw Error(ErrorCode::unsupported, "the block is too wide");
                  spec.threads = meta.config["BLOCK"];
                  spec.blocks_per_multiprocessor = 3;
                  spec.constants["FACTOR"] = meta.chip.capability >= 80 ? 2 : 0;
                },
            .configs_yaml =
                "\xEF\xBB\xBF# As an editor may save it.\r\n"
                "search: {BLOCK: [32, 64, 128, 256]}\r\n"
                "defaults:\r\n"
                "  - {when: {DTYPE: i32}, config: {BLOCK: 256}}\r\n"
                "  - {up_to: {count: 512}, when: null, config: {BLOCK: 32}}\r\n"
                "  - config: {BLOCK: 64}\r\n",
            .trial =
                [this](Runtime& runtime, const Key& key, Stream stream) {
                  return std::make_unique<Ones>(*this, runtime, key, stream);
                }};
  }

  Choice run(Runtime& runtime, const Buffer& values, const Config* config = nullptr,
             Stream stream = nullptr) const {
    const std::int64_t count = values.view().elements();
    const Selection& selection = kernel.select(runtime, size_key(count), config, stream);
    selection.launch({count / selection.config()["BLOCK"]}, {values.view()}, stream);
    return selection.choice();
  }

  JitKernel kernel{definition()};

 private:
  class Ones final : public Trial {
   public:
    Ones(const Doubler& doubler, Runtime& runtime, const Key& key, Stream stream)
        : doubler_(doubler),
          runtime_(runtime),
          stream_(stream),
          values_(runtime, Dtype::f32, {key.number("count")}, stream) {}

    [[nodiscard]] Key key() const override { return size_key(values_.view().elements()); }
    void launch(const Config* config, std::size_t /*copy*/, Stream stream) override {
      doubler_.run(runtime_, values_, config, stream);
    }
    Accuracy check(const Config* config) override {
      values_.write(Values(values_.view().elements(), 1));
      launch(config, 0, stream_);
      return {.error = std::abs(values_.read().back() - 2)};
    }

   private:
    const Doubler& doubler_;
    Runtime& runtime_;
    Stream stream_;
    Buffer values_;
  };
};

TEST_CASE("selection: rules pick the default, and heuristics complete it") {
  const Doubler doubler;
  const auto select = [&](const Key& key, const Config* config = nullptr) -> const Selection& {
    return doubler.kernel.select(runtime(), key, config);
  };
  CHECK(select(size_key(300)).config() == Config{{{"BLOCK", 32}}, 4});
  CHECK(&select(size_key(300)) == &select(size_key(512)));
  CHECK(select({{{"DTYPE", Dtype::i32}}, {{"count", 300}}}).config()["BLOCK"] == 256);
  const Selection& large = select(size_key(513));
  CHECK(large.config()["BLOCK"] == 64);
  CHECK(large["BLOCK"] == 64);
  CHECK(large.constants().at("FACTOR") == Constant{2});
  CHECK(large.blocks_per_multiprocessor() == 3);
  CHECK(large.multiprocessors() == runtime().device().multiprocessors);

  Buffer values(runtime(), Dtype::f32, {1024});
  values.write(Values(1024, 4));
  doubler.run(runtime(), values);
  CHECK(values.read() == Values(1024, 8));

  const Config wide{{{"BLOCK", 256}}};
  const Config odd{{{"BLOCK", 40}}};
  check_error(ErrorCode::unsupported, {"twice cannot run with BLOCK=256", "too wide"},
              [&] { select(size_key(64), &wide); });
  check_error(ErrorCode::invalid_argument, {"not 40 threads"}, [&] { select(size_key(64), &odd); });
  check_error(ErrorCode::invalid_argument, {"no constant BLOK"},
              [&] { std::ignore = large["BLOK"]; });
  const Buffer halves(runtime(), Dtype::f16, {1024});
  check_error(ErrorCode::invalid_argument, {"points to f32"},
              [&] { large.launch({1}, {halves.view()}); });
}

TEST_CASE("selection: prepare and compile take keys") {
  const Doubler doubler;
  Sandbox sandbox;
  RuntimeOptions strict = sandbox.options();
  strict.require_prepared = true;
  Runtime prepared(strict);
  doubler.kernel.compile(prepared, std::array{size_key(64)}, "sm_80");
  CHECK(prepared.state().disk().keys().size() == 2);
  doubler.kernel.prepare(prepared, std::array{size_key(64)});
  CHECK(doubler.kernel.select(prepared, size_key(512)).config()["BLOCK"] == 32);
  check_error(ErrorCode::not_prepared, {"count<=1024"},
              [&] { std::ignore = doubler.kernel.select(prepared, size_key(1024)); });
}

TEST_CASE("selection: a descriptor takes its box from the config" * needs_hopper()) {
  const JitKernel total({
      .name = "total",
      .source = "#include \"kernel_templates/hw/tma.cuh\"\n"
                R"(
        namespace hw = nereid::hw;
        struct Shared { float tile[32 * ROWS]; hw::Mbarrier filled; };
        extern "C" __global__ void total(const __grid_constant__ hw::TensorMap x, float* out) {
          auto& shared = hw::shared_memory<Shared>();
          if (threadIdx.x == 0) shared.filled.init(1);
          hw::fence_async_proxy();
          __syncthreads();
          if (threadIdx.x != 0) return;
          shared.filled.arrive_expecting(sizeof shared.tile);
          hw::tma_load(hw::shared_address(shared.tile), x, {0, 0, int(blockIdx.x) * ROWS, 0},
                       shared.filled);
          shared.filled.wait(0);
          for (const float value : shared.tile) out[blockIdx.x] += value;
        })",
      .parameters = {{"x", struct_type<TensorDescriptor>()}, {"out", "*f32"}},
      .heuristics = [](auto& spec,
                       const auto& meta) { spec.shared_bytes = 128 * meta["ROWS"] + 8; },
      .configs = {{{{"ROWS", 8}}, 1}},
  });
  Buffer x(runtime(), Dtype::f32, {1, 1, 11, 32});
  x.write(Values(11UL * 32, 1));
  const Buffer out(runtime(), Dtype::f32, {2});
  const Selection& selection = total.select(runtime(), {});
  const int rows = selection.config()["ROWS"];
  const TensorDescriptor tiles = selection.describe(x.view(), {1, 1, rows, 32});
  selection.launch({cdiv(11, rows)}, {by_value(tiles), out.view()});
  CHECK(out.read() == Values{8 * 32, 3 * 32});

  const auto refused = [&](const Tensor& tensor, const Box& box) {
    check_error(ErrorCode::invalid_argument, {"128 bytes wide from four axes"},
                [&] { std::ignore = selection.describe(tensor, box); });
  };
  refused(x.view(), {1, 1, rows, 16});
  refused(x.view().select(0, 0), {1, 1, rows, 32});
  refused(x.view().transpose(2, 3), {1, 1, rows, 32});
}

TEST_CASE("selection: a launch gives its cluster, and takes its work from a counter" *
          needs_hopper()) {
  const JitKernel draw({.name = "draw",
                        .source = R"(
        extern "C" __global__ void draw(unsigned* counter, float* out) {
          if (threadIdx.x != 0) return;
          const unsigned ticket = atomicAdd(counter, 1U);
          out[ticket] += gridDim.x;
          if (ticket == gridDim.x - 1) *counter = 0;
        })",
                        .parameters = {{"counter", "*"}, {"out", "*f32"}},
                        .uses_counter = true});
  const Buffer out(runtime(), Dtype::f32, {7});
  const Selection& selection = draw.select(runtime(), {});
  const auto launch = [&](int num_ctas) {
    selection.launch({2}, {selection.counter(nullptr), out.view()}, nullptr, num_ctas);
  };
  launch(3);
  launch(1);
  check_error(ErrorCode::invalid_argument, {"from 1 to 8"}, [&] { launch(9); });
  CHECK(out.read() == Values{8, 8, 6, 6, 6, 6, 0});
}

TEST_CASE("selection: a key brings its own header, and the grid sees what heuristics derive") {
  const JitKernel fill(
      {.name = "fill",
       .source = "#include \"value.h\"\n"
                 "extern \"C\" __global__ void fill(float* out) {\n"
                 "  if (threadIdx.x == 0) out[blockIdx.x] = value;\n"
                 "}",
       .headers = {{"value.h", "constexpr float value = 1;"}},
       .parameters = {{"out", "*f32"}},
       .grid = [](const Meta& meta) { return Grid{meta["BLOCKS"]}; },
       .heuristics = [](auto& spec, const auto&) { spec.constants["BLOCKS"] = 2; }});
  const Buffer out(runtime(), Dtype::f32, {3});
  fill.launch(runtime(), {{out.view()}});
  const Headers seven = {{"value.h", "constexpr float value = 7;"}};
  Key key({{"VARIANT", 7}}, {});
  key.headers = &seven;
  fill.select(runtime(), key).launch({1}, {out.view()});
  CHECK(out.read() == Values{7, 1, 0});
}

TEST_SUITE_BEGIN("host");

TEST_CASE("selection: keys are equal only in their names, kinds and buckets") {
  static constexpr char elsewhere[] = "A";  // NOLINT(modernize-avoid-c-arrays): another address.
  const Key key({{"A", 0}}, {{"n", 5}});
  CHECK(key == Key({{elsewhere, 0}}, {{"n", 8}}));
  CHECK(key != Key({{"B", 0}}, {{"n", 5}}));
  CHECK(key != Key({{"A", Dtype::f16}}, {{"n", 5}}));
  CHECK(key != Key({{"A", 0}}, {{"n", 9}}));
  CHECK(Key({{"n", 8}}, {}) != Key({}, {{"n", 8}}));
  CHECK(Key({{"A", -3}}, {}).number("A") == -3);
  check_error(ErrorCode::invalid_argument, {"A is not a dtype"},
              [&] { std::ignore = key.dtype("A"); });
  check_error(ErrorCode::invalid_argument, {"no constant or size named m"},
              [&] { std::ignore = key.at("m"); });
  const std::vector<KernelConstant> many(Key::capacity + 1, {"A", 1});
  check_error(ErrorCode::invalid_argument, {"32 constants and sizes"},
              [&] { std::ignore = Key(many, {}); });
}

TEST_CASE("selection: wrong YAML is refused, with the cause") {
  const auto refused = [](const char* yaml, std::string_view cause) {
    KernelDefinition definition = Doubler().definition();
    definition.configs_yaml = yaml;
    check_error(ErrorCode::invalid_argument, {cause}, [&] { const JitKernel kernel(definition); });
  };
  refused("defaults:\n  - config: {}\n  - upto: {count: 1}", "line 3: 'upto' is none of when");
  refused("defaults:\n  - config: {BLOCK: wide}", "line 2");
  refused("defaults: [{}]\nserach: {}", "'serach' is none of");
  refused("defaults: [{}]\nsearch: {BLOCK: 32}", "line 2");
  refused("defaults: [{}]\nsearch: {BLOCK: [32]}", "searches BLOCK, which no default sets");
  refused("defaults: [", "configs_yaml, line");
  refused("search: {}", "must have defaults");
  refused("defaults: [config: {num_warps: 33}]", "num_warps must be from 1 to 32");
}

/// The wider a block, the faster.
struct Tuned : Sandbox {
  Runtime& new_gpu(bool autotune) {
    gpu.emplace(RuntimeOptions{
        .cache_dir = cache_dir(), .interpret = true, .autotune = autotune, .log = options().log});
    pretend_gpu(*gpu, [](const jit::KernelSpec& spec) { return 1000 - spec.threads; });
    return *gpu;
  }

  Doubler doubler;
  std::optional<Runtime> gpu;
};

TEST_CASE_FIXTURE(Tuned, "selection: tuning on a trial leaves the caller's tensors alone") {
  Runtime& tuning = new_gpu(true);
  Buffer values(tuning, Dtype::f32, {128});
  values.write(Values(128, 4));
  const Choice choice = doubler.run(tuning, values);
  CHECK(choice.source == ConfigSource::tuning_record);
  CHECK(choice.config["BLOCK"] == 64);  // 128 is wrong, and 256 is too wide.
  CHECK(values.read() == Values(128, 8));

  // A record that is too wide for one size still serves the others.
  Runtime& later = new_gpu(false);
  CHECK(doubler.kernel.select(later, size_key(32)).choice().source ==
        ConfigSource::shipped_default);
  CHECK(doubler.kernel.select(later, size_key(256)).config()["BLOCK"] == 64);
  CHECK(doubler.kernel.tune(later, size_key(256)).config["BLOCK"] == 256);
  CHECK(warnings.empty());
}

TEST_CASE_FIXTURE(Tuned, "selection: only a record with a name outlives an edit to the source") {
  for (const std::string name : {"", "doubling"}) {
    KernelDefinition definition = doubler.definition();
    definition.record_name = name;
    doubler.kernel = JitKernel(definition);
    CHECK(doubler.kernel.tune(new_gpu(false), size_key(64)).source == ConfigSource::tuning_record);
    definition.source += "// Edited.";
    CHECK(JitKernel(definition).select(new_gpu(false), size_key(64)).choice().source ==
          (name.empty() ? ConfigSource::shipped_default : ConfigSource::tuning_record));
  }
}

TEST_CASE_FIXTURE(Tuned, "selection: with no trial, only a call can be tuned") {
  KernelDefinition definition = doubler.definition();
  definition.trial = nullptr;
  definition.restore_value = {"values"};
  const JitKernel kernel(definition);
  Runtime& tuning = new_gpu(true);
  CHECK(kernel.select(tuning, size_key(64)).choice().source == ConfigSource::shipped_default);
  check_error(ErrorCode::invalid_argument, {"twice has no trial"},
              [&] { kernel.tune(tuning, size_key(64)); });
}

TEST_SUITE_END();

}  // namespace
}  // namespace nereid::test
