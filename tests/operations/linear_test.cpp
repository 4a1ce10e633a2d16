#include "operations/trials/linear.hpp"

#include <random>

#include "autotune/runtime_state.hpp"
#include "jit/nvrtc.hpp"
#include "operations/linear/operation.hpp"
#include "operations/trials/catalog.hpp"
#include "support/parallel.hpp"
#include "tests/harness/chips.hpp"
#include "tests/harness/sandbox.hpp"

namespace nereid::test {
namespace {

struct Layer {
  Workspace workspace;
  GptqTensors tensors;
  GptqSettings settings;
  PackedWeights weights;

  Layer(Runtime& owner, const LinearFeatures& features)
      : workspace(owner), tensors(random_gptq(workspace, features)), settings{features.bits} {
    pack();
  }

  void pack() {
    const PackedFormat format = packed_format(workspace.runtime(), tensors, settings);
    weights = {workspace.poisoned(Dtype::i8, {static_cast<std::int64_t>(packed_bytes(format))}),
               format};
    pack_weights(workspace.runtime(), tensors, weights);
  }

  LinearArgs call(const Tensor& x) {
    return {.x = x,
            .weights = weights,
            .out = workspace.poisoned(x.dtype(), {x.size(0), weights.format.outputs}),
            .bias = workspace.normal(x.dtype(), {weights.format.outputs, 2}, 0.25).select(1, 1),
            .workspace = workspace.poisoned(x.dtype(), {x.size(0), weights.format.depth})};
  }

  /// Against float64, and against a second call.
  void check(const Tensor& x, const Config* config = nullptr) {
    LinearArgs args = call(x);
    args.config = config;
    quantized_linear(workspace.runtime(), args);
    check_accuracy(
        LinearReference(workspace, tensors, settings, x, args.bias).compare(workspace, args.out));
    const std::vector<double> first = workspace.download(args.out).values();
    workspace.poison(args.out);
    quantized_linear(workspace.runtime(), args);
    CHECK(workspace.download(args.out).values() == first);
  }

  void check_round_trip() {
    const auto like = [&](const Tensor& tensor) {
      return workspace.poisoned(tensor.dtype(), {tensor.shape().begin(), tensor.shape().end()});
    };
    const GptqTensors back = {like(tensors.qweight), like(tensors.qzeros), like(tensors.scales),
                              like(tensors.g_idx)};
    unpack_weights(workspace.runtime(), weights, back);
    for (const auto member :
         {&GptqTensors::qweight, &GptqTensors::qzeros, &GptqTensors::scales, &GptqTensors::g_idx}) {
      CHECK(workspace.download(back.*member).values() ==
            workspace.download(tensors.*member).values());
    }
  }
};

Config config_of(int use_wgmma, int rows, int columns, int warp_columns, int warps, int splits) {
  return {{{"USE_WGMMA", use_wgmma},
           {"BLOCK_M", rows},
           {"BLOCK_N", columns},
           {"WARP_N", warp_columns},
           {"SPLITS", splits}},
          warps,
          2};
}

struct Case {
  const char* chip;
  Dtype dtype;
  int rows;
  LinearFeatures layer;
  Config config;
};

/// Each has partial tiles, and more chunks than stages.
std::vector<Case> cases() {
  using enum Dtype;
  return {{"sm_90a", f16, 3, {1120, 96, 4, 128}, config_of(0, 8, 48, 16, 6, 2)},
          {"sm_90a", bf16, 40, {896, 160, 4, 64, true, true}, config_of(1, 32, 64, 16, 8, 1)},
          {"sm_90a", f16, 70, {1568, 96, 2, 32, true}, config_of(1, 64, 128, 32, 4, 3)},
          {"sm_90a", bf16, 130, {224, 160, 8, 224, true}, config_of(1, 256, 128, 16, 8, 1)},
          {"sm_80", f16, 17, {800, 96, 8, 48, true, true}, config_of(0, 16, 48, 16, 6, 1)},
          {"sm_80", bf16, 70, {1056, 160, 2, 128}, config_of(0, 64, 128, 32, 4, 1)},
          {"sm_120", f16, 33, {576, 96, 4, 32, true}, config_of(0, 32, 64, 32, 4, 2)}};
}

void check_compiles(const jit::KernelSpec& spec, const Chip& chip) {
  INFO(spec.name, " for ", chip.arch(), ": ", jit::to_string(spec.constants));
  const jit::Nvrtc nvrtc(chip, options().nvrtc, 0);
  const jit::CacheEntry built = runtime().state().disk().find_or_build(spec, nvrtc).entry;
  if (!built.build.compiler.starts_with("NVRTC 12")) CHECK(built.spilled_bytes() == 0);
  CHECK_MESSAGE(built.build.log.find("Performance Loss") == std::string::npos, built.build.log);
  // A block that started with fewer registers than it hands out would wait for them for ever.
  const auto handed = spec.constants.find("CONSUMER_REGISTERS");
  if (handed != spec.constants.end() && handed->second != Constant{0})
    CHECK(built.registers() == 65536 / spec.threads / 8 * 8);
}

TEST_CASE("linear: each loader and product is right, and compiles" * doctest::test_suite("host")) {
  const std::vector<Case> all = cases();
  parallel_for(all.size(), [&](std::size_t index) {
    const auto& [name, dtype, rows, features, config] = all[index];
    INFO("case ", index);
    Runtime acting(acting_as(name));
    Layer layer(acting, features);
    const Tensor x = layer.workspace.normal(dtype, {rows, features.inputs});
    layer.check(x, &config);
    const Chip chip = Chip::named(name);
    check_compiles(linear_kernel().operation().spec(key_of(layer.call(x)), config, chip), chip);
    for (const jit::KernelSpec& spec : untuned_specs(
             {.op = "linear", .dtype = dtype, .features = {.strided = true}, .linear = features},
             chip))
      check_compiles(spec, chip);
  });
}

TEST_CASE("linear: they are right on the GPU too" * needs_gpu()) {
  const Chip chip = Chip::named(runtime().device().arch);
  for (Case each : cases()) {
    if (!chip.has_wgmma() && each.config["USE_WGMMA"] != 0) continue;
    if (!chip.has_clusters()) each.config.constants["SPLITS"] = 1;
    Layer layer(runtime(), each.layer);
    layer.check(layer.workspace.normal(each.dtype, {each.rows, each.layer.inputs}), &each.config);
  }
}

TEST_CASE("linear: a 7B model's defaults compile with no spill" * doctest::test_suite("host")) {
  const autotune::Operation& operation = linear_kernel().operation();
  // bf16 with zero points takes the most registers.
  const Workload workload = {.linear = {.inputs = 4096, .outputs = 6144, .asymmetric = true}};
  for (const char* name : {"sm_90a", "sm_80"}) {
    const Chip chip = Chip::named(name);
    const auto specs = operation.distinct_specs(
        reachable_keys(linear_shape_of(workload), {}), chip,
        [&](const Key& key) { return std::vector{operation.default_config(key, chip)}; });
    parallel_for(specs.size(), [&](std::size_t index) { check_compiles(specs[index], chip); });
  }
}

TEST_CASE("linear: random layers are right with their default configs") {
  std::mt19937 random(7);
  const auto up_to = [&](int most) { return std::uniform_int_distribution(1, most)(random); };
  // Most draws need a kernel of their own, which the interpreter is slow to compile and to run.
  const int draws = on_gpu() ? 16 : 3;
  const int size = on_gpu() ? 128 : 16;
  for (int draw = 0; draw < draws; ++draw) {
    INFO("draw ", draw);
    const int inputs = 32 * up_to(size);
    Layer layer(runtime(), {.inputs = inputs,
                            .outputs = 32 * up_to(size),
                            .bits = 2 << draw % 3,
                            .group_size = draw % 5 == 0 ? inputs : 16 << up_to(4),
                            .asymmetric = up_to(2) == 1,
                            .act_order = up_to(2) == 1});
    const Dtype dtype = draw % 2 == 0 ? Dtype::f16 : Dtype::bf16;
    for (const int rows : {up_to(16), up_to(4 * size)})
      layer.check(layer.workspace.normal(dtype, {rows, inputs}));
  }
}

TEST_CASE("linear: any g_idx gives the right product, and unpacks to the same bits") {
  std::mt19937 random(23);
  const auto up_to = [&](int most) { return std::uniform_int_distribution(1, most)(random); };
  const Config config = config_of(0, 16, 32, 16, 4, 1);
  for (int draw = 0; draw < 12; ++draw) {
    INFO("draw ", draw);
    const int inputs = 32 * up_to(12);
    // Small groups give every draw of one width the same kernel.
    Layer layer(runtime(), {inputs + 32, 32 * up_to(3), 2 << draw % 3, 32, true});
    std::vector<double> g_idx(inputs + 32);
    const int used = up_to(inputs / 32);
    for (double& group : g_idx) group = up_to(used);
    layer.tensors.g_idx = layer.workspace.filled(Dtype::i32, {inputs + 32}, g_idx);
    layer.settings.v2 = draw % 2 == 0;
    layer.pack();
    layer.check_round_trip();
    if (layer.settings.bits != 4) continue;
    const Tensor x = layer.workspace.normal(Dtype::f16, {inputs + 32, up_to(20)}).transpose(0, 1);
    layer.check(x, &config);
  }
}

TEST_CASE("linear: codes 0 to 15, a stored zero of 7 and a scale of 0.5 run from -4 to 3.5") {
  Layer layer(runtime(), {32, 32, 4, 32});
  Workspace& workspace = layer.workspace;
  std::vector<double> words(32, 0x76543210);
  words.resize(64, static_cast<int>(0xfedcba98));
  layer.tensors.qweight = workspace.filled(Dtype::i32, {4, 32}, words);
  layer.tensors.scales = workspace.filled(Dtype::f16, {1, 32}, std::array{0.5});
  layer.pack();
  layer.check_round_trip();
  const Tensor dense = workspace.poisoned(Dtype::f16, {32, 32});
  dequantize_weights(runtime(), layer.weights, dense);
  const HostTensor got = workspace.download(dense);
  for (int input = 0; input < 32; ++input) CHECK(got.at({input, 5}) == input % 16 * 0.5 - 4);
}

TEST_CASE("linear: packed weights take at most 5% more than a checkpoint's") {
  for (const int bits : {2, 4, 8}) {
    for (const int group_size : {32, 64, 128, 1024, 4096}) {
      const LinearFeatures layer = {4096, 1024, bits, group_size, true, true};
      const int checkpoint = 4096 * (128 * bits + 4) + 4096 / group_size * (2048 + 128 * bits);
      CHECK_MESSAGE(static_cast<double>(packed_bytes(linear_shape_of({.linear = layer}).format)) <=
                        1.05 * checkpoint,
                    bits, " bits in groups of ", group_size);
    }
  }
}

TEST_CASE("linear: after prepare, no number of rows needs another kernel") {
  RuntimeOptions strict = options();
  strict.require_prepared = true;
  Runtime prepared(strict);
  const Workload workload = {.dtype = Dtype::f16, .linear = {256, 64, 4, 128, false, true}};
  prepare(prepared, linear_shape_of(workload), {.max_batch = 1, .max_length = 16});
  Layer layer(prepared, workload.linear);
  for (const int rows : {0, 1, 7, 9, 16})
    layer.check(layer.workspace.normal(Dtype::f16, {rows, 256}));
}

TEST_CASE("linear: what is wrong is named") {
  using enum ErrorCode;
  Layer layer(runtime(), {64, 32, 4, 32});
  Workspace& workspace = layer.workspace;
  const auto format_with = [&](Tensor GptqTensors::* member, const Tensor& tensor, int bits = 4) {
    GptqTensors tensors = layer.tensors;
    tensors.*member = tensor;
    return [=] { std::ignore = packed_format(runtime(), tensors, {bits}); };
  };
  check_error(unsupported, {"3 bits"}, format_with(&GptqTensors::g_idx, layer.tensors.g_idx, 3));
  for (const double group : {2, -1}) {
    check_error(invalid_argument, {"g_idx[1]", "2 groups"},
                format_with(&GptqTensors::g_idx,
                            workspace.filled(Dtype::i32, {64}, std::array{0.0, group})));
  }
  check_error(invalid_argument, {"qzeros", "[2, 4]"},
              format_with(&GptqTensors::qzeros, layer.tensors.qzeros.slice(0, 0, 1)));
  check_error(unsupported, {"multiples of 32", "48"},
              format_with(&GptqTensors::g_idx, layer.tensors.g_idx.slice(0, 0, 48)));

  const auto call_with = [&](const auto& change) {
    LinearArgs args = layer.call(workspace.normal(Dtype::f16, {2, 64}));
    change(args);
    return [=] { quantized_linear(runtime(), args); };
  };
  check_error(invalid_argument, {"packed_format"},
              call_with([](LinearArgs& args) { args.weights.format.group_size = 0; }));
  check_error(invalid_argument, {"packed bytes"},
              call_with([](LinearArgs& args) { args.weights.format.outputs = 64; }));
  check_error(invalid_argument, {"overlap"},
              call_with([](LinearArgs& args) { args.out = args.x.slice(1, 0, 32); }));
  check_error(invalid_argument, {"workspace", "missing"}, call_with([&](LinearArgs& args) {
                args.x = workspace.normal(Dtype::f16, {2, 65}).slice(1, 1, 65);
                args.workspace = {};
              }));
}

TEST_CASE("linear: the example runs") {
  const ProcessResult result = Sandbox().run("nereid_gptq_example", {});
  CHECK_MESSAGE(result.status == 0, result.errors);
  check_words(result.output, {"4 new tokens", "1 new tokens"});
  CHECK(result.output.find("nan") == std::string::npos);
}

}  // namespace
}  // namespace nereid::test
