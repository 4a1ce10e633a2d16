// Runs the example layer, and reports its kernels, errors and speed.
#include <algorithm>
#include <array>
#include <iostream>

#include "jit/gpu.hpp"
#include "support/dtype.hpp"
#include "tools/demo/checked_layer.hpp"
#include "tools/nereid/workload_figures.hpp"

namespace nereid::demo {
namespace {

struct Scenario {
  PagedShape shape;
  std::int64_t batch;
  std::int64_t prompt;
  int decode_steps;
};

// Llama 3 8B's heads, with enough tokens that the cache overflows L2.
constexpr Scenario full_size{{.q_heads = 32, .kv_heads = 8, .head_dim = 128}, 16, 2048, 4};
constexpr Scenario small_size{{.q_heads = 8, .kv_heads = 2, .head_dim = 128}, 2, 150, 4};

/// One kernel launch of a step.
struct Stage {
  const char* op;
  Choice choice;
  Accuracy accuracy;
  std::function<void(Stream)> launch;
};

const char* origin_of(const Choice& choice) {
  return choice.source == ConfigSource::tuning_record ? "tuned" : "shipped default";
}

double microseconds(jit::Device& device, const std::function<void(Stream)>& launch) {
  constexpr int launches = 10;
  const auto replay = device.capture([&](Stream stream) {
    for (int i = 0; i < launches; ++i) launch(stream);
  });
  std::array<double, 7> times{};
  std::ranges::generate(times, replay);
  std::ranges::sort(times);
  return times[times.size() / 2] / launches;
}

class Demo {
 public:
  Demo(Runtime& runtime, const Scenario& scenario)
      : runtime_(runtime),
        scenario_(scenario),
        checked_(runtime, scenario.shape,
                 {scenario.batch, scenario.prompt + scenario.decode_steps}) {}

  /// Returns whether every result was right.
  bool run() {
    const CheckedStep prefill = checked_.prefill(scenario_.prompt);
    bool passed = prefill.passed();
    CheckedStep decode;
    for (int i = 0; i < scenario_.decode_steps; ++i) {
      decode = checked_.decode();
      passed = passed && decode.passed();
    }
    checked_.layer().plan().check();

    fmt::print("\nPrefill of {} x {} tokens\n", scenario_.batch, scenario_.prompt);
    for (const Stage& stage : {rotary(prefill), flash(prefill), appending(prefill)}) {
      report(stage, {scenario_.prompt, scenario_.prompt});
    }
    fmt::print("\nDecode step {0} of {0}\n", scenario_.decode_steps);
    for (const Stage& stage : {rotary(decode), appending(decode), paged(decode)}) {
      report(stage, {1, scenario_.prompt + scenario_.decode_steps});
    }
    return passed;
  }

 private:
  Stage rotary(const CheckedStep& done) {
    const RopeArgs args = checked_.layer().rope_args(done.step);
    return {"rope", choice_for(runtime_, args), done.rope,
            [this, args](Stream stream) { rope(runtime_, args, stream); }};
  }
  Stage flash(const CheckedStep& done) {
    const FlashArgs args = checked_.layer().flash_args(done.step);
    return {"flash", choice_for(runtime_, args), done.attention,
            [this, args](Stream stream) { flash_attention(runtime_, args, stream); }};
  }
  Stage appending(const CheckedStep& done) {
    const AppendArgs args = checked_.layer().append_args(done.step);
    return {"append", choice_for(checked_.layer().plan(), args), done.append,
            [this, args](Stream stream) { append(checked_.layer().plan(), args, stream); }};
  }
  Stage paged(const CheckedStep& done) {
    const PagedArgs args = checked_.layer().paged_args(done.step);
    return {
        "paged", choice_for(checked_.layer().plan(), args), done.attention,
        [this, args](Stream stream) { paged_attention(checked_.layer().plan(), args, stream); }};
  }

  void report(const Stage& stage, const Sequence& sequence) const {
    const KernelInfo& kernel = stage.choice.kernel;
    fmt::print("  {}\n", kernel.name);
    fmt::print("    config   {} ({})\n", to_string(stage.choice.config), origin_of(stage.choice));
    fmt::print("    kernel   {} in {:.1f} ms\n",
               kernel.compiled ? "compiled" : "loaded from the disk cache", kernel.milliseconds);
    fmt::print("    float64  {}: {}\n", stage.accuracy.passed() ? "ok" : "WRONG",
               to_string(stage.accuracy));
    if (runtime_.device().interpreted) return;

    const PagedShape& shape = scenario_.shape;
    const Workload work{.op = stage.op,
                        .dtype = shape.dtype,
                        .q_heads = shape.q_heads,
                        .kv_heads = shape.kv_heads,
                        .head_dim = shape.head_dim,
                        .sequences = std::vector(scenario_.batch, sequence)};
    const double time = microseconds(checked_.workspace().device(), stage.launch);
    fmt::print("    speed    {:.1f} us, {}\n", time,
               work.op == "flash" ? fmt::format("{:.0f} TFLOP/s", flops_of(work) / time / 1e6)
                                  : fmt::format("{:.0f} GB/s", work.bytes() / time / 1e3));
  }

  Runtime& runtime_;
  Scenario scenario_;
  CheckedLayer checked_;
};

bool run() {
  RuntimeOptions options = RuntimeOptions::from_environment();
  if (!options.interpret && jit::driver_version() == 0) {
    fmt::print("No GPU was found.\n");
    options.interpret = true;
  }
  if (options.interpret) {
    fmt::print("A small layer runs in the interpreter, on the CPU: nothing is timed or tuned.\n");
  }
  Runtime runtime(options);
  const Scenario& scenario = options.interpret ? small_size : full_size;
  fmt::print("Llama attention on {}: {} query and {} KV heads of {}, {}\n", runtime.device().name,
             scenario.shape.q_heads, scenario.shape.kv_heads, scenario.shape.head_dim,
             scenario.shape.dtype);

  const bool passed = Demo(runtime, scenario).run();

  const std::vector<KernelInfo> kernels = runtime.kernels();
  fmt::print("\nOf {} kernels loaded, {} were compiled in this run.\n", kernels.size(),
             std::ranges::count(kernels, true, &KernelInfo::compiled));
  if (!options.interpret && !options.autotune) {
    fmt::print("NEREID_AUTOTUNE=1 tunes what has no record yet, and later runs use the result.\n");
  }
  fmt::print("{}\n", passed ? "Every step agrees with float64." : "SOME RESULTS ARE WRONG.");
  return passed;
}

}  // namespace
}  // namespace nereid::demo

int main() try { return nereid::demo::run() ? 0 : 1; } catch (const std::exception& error) {
  std::cerr << "nereid demo: " << error.what() << '\n';
  return 1;
}
