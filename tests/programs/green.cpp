// Calls every operation in green contexts, on a GPU or on the fake one, which computes nothing.
#include <cstdio>

#include "autotune/runtime_state.hpp"
#include "jit/driver.hpp"
#include "nereid/nereid.hpp"
#include "operations/trials/catalog.hpp"
#include "support/fail.hpp"
#include "support/shared_library.hpp"
#include "tools/nereid/workload_figures.hpp"

#if CUDA_VERSION >= 12050

namespace nereid::test {
namespace {

template <class Function>
Function* driver_function(const char* name) {
  Function* function = nullptr;
  require(find_symbol(jit::driver().library, name, function), "the driver has no {}", name);
  return function;
}

#define NEREID_CALL(name, ...) \
  jit::check(driver_function<decltype(name)>(#name)(__VA_ARGS__), "call " #name)

/// While it lasts, calls on its `stream` go to a part of device 0.
class GreenContext {
 public:
  GreenContext(unsigned wanted, unsigned flags, bool is_current) {
    std::ignore = jit::primary_context(0);
    CUdevResource whole{};
    CUdevResource part{};
    CUdevResourceDesc description = nullptr;
    unsigned parts = 1;
    NEREID_CALL(cuDeviceGetDevResource, 0, &whole, CU_DEV_RESOURCE_TYPE_SM);
    NEREID_CALL(cuDevSmResourceSplitByCount, &part, &parts, &whole, nullptr, flags, wanted);
    NEREID_CALL(cuDevResourceGenerateDesc, &description, &part, 1);
    NEREID_CALL(cuGreenCtxCreate, &green_, description, 0, CU_GREEN_CTX_DEFAULT_STREAM);
    multiprocessors = static_cast<int>(part.sm.smCount);
    if (is_current) {
      CUcontext context = nullptr;
      NEREID_CALL(cuCtxFromGreenCtx, &context, green_);
      scope_.emplace(context);
    } else {
      NEREID_CALL(cuGreenCtxStreamCreate, &stream, green_, CU_STREAM_NON_BLOCKING, 0);
    }
  }
  GreenContext(const GreenContext&) = delete;
  GreenContext& operator=(const GreenContext&) = delete;
  ~GreenContext() {
    scope_.reset();
    if (stream != nullptr) jit::driver().cuStreamDestroy(stream);
    destroy_(green_);
  }

  Stream stream = nullptr;
  int multiprocessors = 0;

 private:
  CUgreenCtx green_ = nullptr;
  decltype(cuGreenCtxDestroy)* destroy_ =
      driver_function<decltype(cuGreenCtxDestroy)>("cuGreenCtxDestroy");
  std::optional<jit::ContextScope> scope_;
};

bool is_fake(Runtime& runtime, Stream stream) { return runtime.device(stream).name == "Fake GPU"; }

Workload workload(const char* op, std::string_view sequences, int head_dim = 128) {
  return {.op = op,
          .q_heads = 4,
          .kv_heads = 1,
          .head_dim = head_dim,
          .sequences = parse_sequences(sequences),
          .timed = false};
}

/// Gives the call's key.
Key run(Runtime& runtime, const Workload& call, Stream stream, const Config* config = nullptr) {
  const auto trial = catalog_entry(call.op).trial(runtime, call, stream);
  if (is_fake(runtime, stream)) {
    trial->launch(config, 0, stream);
  } else {
    const Accuracy accuracy = trial->check(config);
    require(accuracy.passed(), "{} is wrong: {}", to_string(trial->key()), to_string(accuracy));
  }
  return trial->key();
}

Config in_clusters() { return {.constants = {{"CLUSTERED", 1}}}; }

void call_each_operation(Runtime& runtime, Stream stream) {
  for (const char* op : {"rope", "append", "merge"}) run(runtime, workload(op, "1x70:70"), stream);
  // Few tiles, a tail wave and many waves.
  for (const char* sequences : {"1x16:4096", "1x32:4096", "17x16:2048", "2x700:700"})
    run(runtime, workload("flash", sequences), stream);
  const Config clustered = in_clusters();
  for (const char* sequences : {"1x1:4096", "3x1:1000", "40x1:300"}) {
    run(runtime, workload("paged", sequences), stream);
    run(runtime, workload("paged", sequences), stream, &clustered);
  }
  run(runtime, workload("paged", "1x300:2000 5x1:900 2x4:77"), stream);
  Workload sharing = workload("paged", "20x1:2100");
  sharing.shared_prefix = 2048;
  run(runtime, sharing, stream);
}

/// Its first config has the largest clusters, and each block writes their size.
const JitKernel& own_kernel() {
  static const JitKernel kernel({
      .name = "cluster_size",
      .source = R"(extern "C" __global__ void cluster_size(int* out) { *out = NUM_CTAS; })",
      .parameters = {{"out", "*i32"}},
      .grid = [](const Meta& /*meta*/) { return Grid{1}; },
      .configs = {{.num_ctas = 8}, {.num_ctas = 2}, {.num_ctas = 1}},
      .outputs = {"out"},
  });
  return kernel;
}

void call_prepared(Stream stream) {
  RuntimeOptions options = RuntimeOptions::from_environment();
  options.require_prepared = true;
  Runtime strict(options);
  const Limits limits = {.max_batch = 1, .max_length = 4096};
  prepare(strict, FlashShape{.q_heads = 4, .kv_heads = 1, .head_dim = 128, .causal = true}, limits,
          stream);
  prepare(strict, PagedShape{.q_heads = 4, .kv_heads = 1, .head_dim = 128}, limits, stream);
  run(strict, workload("flash", "1x16:4096"), stream);
  run(strict, workload("paged", "1x1:4096"), stream);

  const Buffer out(strict, Dtype::i32, {1}, stream);
  own_kernel().prepare(strict, {{out.view()}}, stream);
  own_kernel().launch(strict, {{out.view()}}, stream);
  const int size = own_kernel().choice_for(strict, {{out.view()}}, stream).config.num_ctas;
  require(is_fake(strict, stream) || out.read()[0] == size, "the own kernel has not run");
}

/// The context heeds a record of its own that asks for clusters, and none of the whole GPU's.
void call_recorded(Runtime& runtime, const GreenContext& green) {
  const std::string gpu = runtime.device(green.stream).name;
  const std::string part = fmt::format("{} with {} multiprocessors", gpu, green.multiprocessors);
  for (const auto& [name, head_dim] : {std::pair(gpu, 32), {part, 64}}) {
    const Workload decode = workload("paged", "1x1:4096", head_dim);
    const Key key = run(runtime, decode, green.stream);
    Config unusual = in_clusters();
    unusual.num_stages = 3;
    autotune::Records(runtime.options().cache_dir, name, runtime.state().log())
        .store("paged", key, {unusual});
    Runtime recorded;
    run(recorded, decode, green.stream);
    const bool is_heeded =
        recorded.kernels().at(0).constants.find("NUM_STAGES=3") != std::string::npos;
    require(is_heeded == (name == part), "a record of {} was mistaken", name);
  }
}

void tune_at_first_use(Stream stream) {
  RuntimeOptions options = RuntimeOptions::from_environment();
  options.autotune = true;
  Runtime tuning(options);
  if (is_fake(tuning, stream)) return;
  const Workload merge = workload("merge", "1x70:70", 64);
  const Key key = run(tuning, merge, stream);
  require(tuning.state()
              .dispatcher(stream)
              .records()
              .nearest("merge", key, [](auto&) { return true; })
              .has_value(),
          "tuning has left no record");
}

void call_in_green_contexts() {
  Runtime runtime;
  const Workload decode = workload("paged", "1x1:4096");
  run(runtime, decode, nullptr);
  const int whole = runtime.device().multiprocessors;
  for (const unsigned flags : {unsigned{CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING}, 0U}) {
    for (const unsigned wanted : {4, 12, 16}) {
      for (const bool is_current : {false, true}) {
        std::optional<Buffer> outlasting;
        const GreenContext green(wanted, flags, is_current);
        const int count = runtime.device(green.stream).multiprocessors;
        fmt::print("flags {}, {}: {} multiprocessors\n", flags, is_current ? "current" : "stream",
                   count);
        require(count == green.multiprocessors, "the context has {}", green.multiprocessors);
        outlasting.emplace(runtime, Dtype::i32, std::vector<std::int64_t>{1}, green.stream);
        call_each_operation(runtime, green.stream);
        call_prepared(green.stream);
        call_recorded(runtime, green);
        tune_at_first_use(green.stream);
      }
    }
  }
  require(runtime.device().multiprocessors == whole, "the primary context has changed");
  run(runtime, decode, nullptr);
}

}  // namespace
}  // namespace nereid::test

int main() {
  try {
    nereid::test::call_in_green_contexts();
    return 0;
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    return 2;
  }
}

#else

int main() {
  std::fputs("this needs the headers of CUDA 12.5 or later", stderr);
  return 2;
}

#endif
