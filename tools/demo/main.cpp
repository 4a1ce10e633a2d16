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
    const CheckedStep prefill = checked_.forward(scenario_.prompt);
    bool passed = prefill.passed();
    CheckedStep decode;
    for (int i = 0; i < scenario_.decode_steps; ++i) {
      decode = checked_.forward(1);
      passed = passed && decode.passed();
    }
    checked_.layer().plan().check();

    fmt::print("\nPrefill of {} x {} tokens\n", scenario_.batch, scenario_.prompt);
    report(prefill, {scenario_.prompt, scenario_.prompt});
    fmt::print("\nDecode step {0} of {0}\n", scenario_.decode_steps);
    report(decode, {1, scenario_.prompt + scenario_.decode_steps});
    return passed;
  }

 private:
  void report(const CheckedStep& done, const Sequence& sequence) {
    example::LlamaLayer& layer = checked_.layer();
    const Choice choice = choice_for(layer.plan(), layer.args(done.step));
    const KernelInfo& kernel = choice.kernel;
    fmt::print("  config     {} ({})\n", to_string(choice.config), origin_of(choice));
    fmt::print("  kernel     {}, {} in {:.1f} ms\n", kernel.name,
               kernel.compiled ? "compiled" : "loaded from the disk cache", kernel.milliseconds);
    fmt::print("  cache      {}: {} elements differ from float64\n",
               done.cache.passed() ? "ok" : "WRONG", done.cache.faults);
    fmt::print("  attention  {}: {}\n", done.attention.passed() ? "ok" : "WRONG",
               to_string(done.attention));
    if (runtime_.device().interpreted) return;

    const PagedShape& shape = scenario_.shape;
    const Workload work{.op = "step",
                        .dtype = shape.dtype,
                        .q_heads = shape.q_heads,
                        .kv_heads = shape.kv_heads,
                        .head_dim = shape.head_dim,
                        .sequences = std::vector(scenario_.batch, sequence)};
    const double time = microseconds(checked_.workspace().device(),
                                     [&](Stream stream) { layer.forward(done.step, stream); });
    fmt::print("  speed      {:.1f} us, {}\n", time,
               sequence.queries > 1 ? fmt::format("{:.0f} TFLOP/s", flops_of(work) / time / 1e6)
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
