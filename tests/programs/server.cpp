// What servers do to a library, for tests that need a process of their own.
//
//   nereid_server SCENARIO
#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <latch>
#include <map>
#include <thread>

#include "jit/driver.hpp"
#include "jit/gpu.hpp"
#include "jit/nvrtc.hpp"
#include "support/shared_library.hpp"
#include "tests/harness/gate.hpp"
#include "tests/programs/worker.hpp"

namespace nereid::test {
namespace {

void once() {
  Runtime runtime;
  Worker(runtime).step_and_check();
}

void threads() {
  constexpr int count = 16;
  std::vector<std::string> loads;
  RuntimeOptions options = RuntimeOptions::from_environment();
  options.log = [&](LogTopic /*topic*/, std::string_view message) { loads.emplace_back(message); };
  Runtime runtime(options);
  std::latch ready(count);
  std::vector<std::jthread> pool(count);
  for (std::jthread& thread : pool) {
    thread = std::jthread([&] {
      ready.arrive_and_wait();
      Worker worker(runtime);
      prepare(runtime, RopeShape{.q_heads = 1, .head_dim = Worker::width});
      for (int tokens = 1; tokens <= Worker::most_tokens; ++tokens) worker.step(tokens);
      std::ignore = runtime.kernels();
      worker.step_and_check();
    });
  }
  pool.clear();
  require(loads.size() == runtime.kernels().size(), "a kernel came twice: {}", loads);
}

/// It needs the fake compiler, and would hang if a call had to wait for that.
void slow_compile() {
  Runtime runtime;
  Worker worker(runtime);
  worker.step(1);
  Gate gate;
  setenv("FAKE_NVRTC_GATE", gate.path().c_str(), 1);
  const std::jthread compiling([&] { Worker(runtime).rotate(1, 32); });
  gate.await_compiler();
  worker.step(1);
  worker.rotate(1, 16);  // Nor does another compile wait.
  gate.open();
}

/// The bytes of the heap that are in use, and those of the GPU that are free.
std::pair<std::size_t, std::size_t> memory_in(Runtime& runtime) {
  runtime.synchronize();
  decltype(cuMemGetInfo)* get_info = nullptr;
  require(find_symbol(dlopen("libcuda.so.1", RTLD_NOW), "cuMemGetInfo_v2", get_info), "no driver");
  const jit::ContextScope scope(jit::context_of(nullptr));
  std::size_t free = 0;
  std::size_t total = 0;
  jit::check(get_info(&free, &total), "measure its memory");
  const struct mallinfo2 heap = mallinfo2();
  return {heap.uordblks + heap.hblkhd, free};
}

void million_calls() {
  Runtime runtime;
  Worker worker(runtime);
  const auto call = [&](int calls) {
    for (int step = 0; 3 * step < calls; ++step) worker.step(1 + step * 7 % Worker::most_tokens);
    return memory_in(runtime);
  };
  call(30'000);  // Until every bucket has been met, and the driver's queues have grown.
  const auto before = memory_in(runtime);
  const auto after = call(1'000'000);
  require(after.first <= before.first && after.second >= before.second,
          "the heap in use and the GPU's free memory went from {} to {}", before, after);
  worker.step_and_check();
}

/// The child prints what came of `work`, and exits through the destructors of its statics.
void in_child(const std::function<void()>& work) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    try {
      work();
      std::puts("the child works");
    } catch (const Error& error) {
      std::puts(error.what());
    }
    std::exit(0);
  }
  int status = 0;
  require(waitpid(child, &status, 0) == child && status == 0, "the child's status is {}", status);
}

void fork_before_use() {
  static Runtime runtime;
  in_child([] { Worker(runtime).step_and_check(); });
  Worker(runtime).step_and_check();
}

void fork_after_use() {
  static Runtime runtime;
  static Worker worker(runtime);
  worker.step_and_check();
  in_child([] { worker.step_and_check(); });
  worker.step_and_check();
}

/// Its runtime is made before the library's own statics, so it goes after them, and its last call
/// is of a shape that needs them.
void call_at_exit() {
  static struct Engine {
    Runtime runtime;
    Worker worker{runtime};
    void load_untuned_kernels() {
      const PagedShape shape{.q_heads = 1, .kv_heads = 1, .head_dim = 64, .shared_prefixes = true};
      const PagedPlan plan(runtime, shape);
      const PagePool pool(runtime, shape,
                          {.pages = 1, .max_length = 16, .max_batch = 1, .max_tokens = 1});
    }
    ~Engine() {  // NOLINT(bugprone-exception-escape)
      worker.step(Worker::most_tokens);
      load_untuned_kernels();
    }
  } engine;
  engine.worker.step_and_check();
  engine.load_untuned_kernels();
}

/// NVRTC's own statics are made after these, and so go before them.
void compile_at_exit() {
  static const struct Late {
    static void compile(int value) {
      const jit::Nvrtc nvrtc(Chip::named("sm_90a"), "", 0);
      const std::string source = fmt::format("__global__ void k(int* x) {{ *x = {}; }}", value);
      require(!nvrtc.build({"sm_90a", {"--gpu-architecture=sm_90a"}, source}).binary.empty(),
              "nothing was compiled");
    }
    ~Late() { compile(2); }  // NOLINT(bugprone-exception-escape)
  } late[2];
  Late::compile(1);
}

/// The fake driver sets every bit of a map. This prints those that are clear in each.
void tensor_maps() {
  const auto device = jit::open_gpu(nullptr, {});
  alignas(16) static char memory;
  // 128 KiB less a row, just 128 KiB, a small view that spans more, and a large one that spans
  // less.
  for (const auto& [rows, stride] : {std::pair{1023, 64}, {1024, 64}, {2, 65536}, {4096, 0}}) {
    const Tensor tensor(&memory, Dtype::f16, {1, rows, 1, 64}, {0, stride, 0, 1});
    const TensorDescriptor map = device->describe_for_tma(tensor, {1, 1, 1, 64});
    require(device->describe_for_tma(tensor, {1, 1, 1, 64}).opaque == map.opaque,
            "the map that was kept is another");
    std::vector<std::size_t> clear;
    for (std::size_t bit = 0; bit < 8 * sizeof map; ++bit) {
      if ((std::to_integer<int>(map.opaque[bit / 8]) >> bit % 8 & 1) == 0) clear.push_back(bit);
    }
    fmt::print("{}", clear);
  }
}

/// A thread that has used the module outlives it.
void unload() {
  const auto path = std::filesystem::read_symlink("/proc/self/exe").replace_filename("plugin.so");
  for (int round = 0; round < 3; ++round) {
    std::jthread([&] {
      void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
      void (*serve)() = nullptr;
      if (module == nullptr || !find_symbol(module, "serve", serve)) {
        fail(ErrorCode::bad_file, "{}", loader_error());
      }
      serve();
      dlclose(module);
      require(dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD) == nullptr, "the module has stayed");
    }).join();
  }
}

}  // namespace
}  // namespace nereid::test

int main(int count, char** words) {
  using namespace nereid::test;
  try {
    const std::map<std::string_view, void (*)()> scenarios = {{"once", once},
                                                              {"threads", threads},
                                                              {"million-calls", million_calls},
                                                              {"slow-compile", slow_compile},
                                                              {"fork-before-use", fork_before_use},
                                                              {"fork-after-use", fork_after_use},
                                                              {"call-at-exit", call_at_exit},
                                                              {"compile-at-exit", compile_at_exit},
                                                              {"tensor-maps", tensor_maps},
                                                              {"unload", unload}};
    alarm(600);  // A hang must fail its test.
    scenarios.at(count == 2 ? words[1] : "")();
    return 0;
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    return 2;
  }
}
