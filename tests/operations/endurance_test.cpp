// Faults that only a GPU's own concurrency, or great sizes, can show.
#include <barrier>
#include <future>

#include "operations/trials/catalog.hpp"
#include "support/extent.hpp"
#include "tests/harness/cuda_support.hpp"
#include "tests/operations/paged_support.hpp"
#include "tools/nereid/workload_figures.hpp"

namespace nereid::test {
namespace {

std::unique_ptr<Trial> trial_of(const std::string& op, std::string_view sequences,
                                Runtime& owner = runtime(), Stream stream = nullptr) {
  const Workload workload{.op = op,
                          .q_heads = 8,
                          .kv_heads = 2,
                          .sequences = parse_sequences(sequences),
                          .timed = false};
  return catalog_entry(op).trial(owner, workload, stream);
}

/// Two threads keep their streams full of the same kernels, on inputs that differ.
void check_side_by_side(Runtime& shared, CUcontext first, CUcontext second) {
  for (const std::string op : {"rope", "flash", "paged", "append", "merge"}) {
    CAPTURE(op);
    std::barrier together(2);
    const auto serve = [&](CUcontext context, int keys) {
      const std::shared_ptr<void> leaving(nullptr, [&](void*) { together.arrive_and_drop(); });
      const auto stream = new_stream(context);
      const auto trial = trial_of(op,
                                  op == "paged" ? fmt::format("1x100:{0} 40x1:{0}", 4 * keys)
                                                : fmt::format("12x{0}:{0}", keys),
                                  shared, stream.get());
      for (int round = 0; round < 5; ++round) {
        together.arrive_and_wait();
        for (int call = 0; call < 200; ++call) trial->launch(nullptr, 0, stream.get());
        check_accuracy(trial->check(nullptr));
      }
    };
    auto beside = std::async(std::launch::async, serve, second, 300);
    serve(first, 400);
    beside.get();
  }
}

void check_repeats(const Workspace& workspace, const Tensor& out,
                   const std::function<void()>& call) {
  const auto bits = [&] {
    workspace.poison(out);
    call();
    call();  // It may start before the first has ended.
    std::string bytes(extent_of(out).size(), '\0');
    workspace.device().copy(bytes.data(), out.data(), bytes.size(), nullptr);
    workspace.runtime().synchronize();
    return bytes;
  };
  const std::string first = bits();
  CHECK(workspace.download(out).count_nans() == 0);
  int differing = 0;
  for (int repeat = 0; repeat < 1000; ++repeat) differing += bits() != first ? 1 : 0;
  CHECK(differing == 0);
}

TEST_CASE("endurance: two streams get right answers" * needs_gpu()) {
  check_side_by_side(runtime(), jit::context_of(nullptr), jit::context_of(nullptr));
}

TEST_CASE("endurance: two contexts get right answers" * needs_gpu()) {
  const auto second = new_context();
  Runtime shared(options());
  check_side_by_side(shared, jit::context_of(nullptr), second.get());
}

TEST_CASE("endurance: flash attention gives the same bits 1,000 times" * needs_gpu()) {
  Workspace workspace(runtime());
  const auto rows = [&](int heads) { return workspace.normal(Dtype::bf16, {20, 300, heads, 64}); };
  FlashArgs args{.q = rows(4), .k = rows(1), .v = rows(1), .out = rows(4), .causal = true};
  for (const Path path : flash_paths()) {
    INFO(name_of(path));
    args.config = config_of(path);
    check_repeats(workspace, args.out, [&] { flash_attention(runtime(), args); });
  }
}

TEST_CASE("endurance: paged attention gives the same bits 1,000 times" * needs_gpu()) {
  const std::vector<PagedRequest> decode = {{1, 40'000}, {1, 1}, {1, 777}};
  std::vector<PagedRequest> mixed = {{1, 9000}, {200, 1000}, {4, 77}};
  mixed.insert(mixed.end(), 40, {1, 8300, 0, 8192});
  for (const auto& requests : {decode, mixed}) {
    PagedCall call(runtime(), requests);
    call.args.shared_prefixes = requests.size() == mixed.size();
    check_repeats(call.workspace, call.args.out, [&] {
      if (call.args.shared_prefixes) find_shared_prefixes(call.plan, call.args);
      paged_attention(call.plan, call.args);
    });
    call.plan.check();
  }
}

TEST_CASE("endurance: a million keys, and 4,096 sequences, are right" * needs_gpu()) {
  for (const char* op : {"flash", "paged"}) {
    for (const char* sequences : {"1x1:1048576", "4096x1:100"}) {
      INFO(std::string(op), " ", std::string(sequences));
      check_accuracy(trial_of(op, sequences)->check(nullptr));
    }
  }
}

}  // namespace
}  // namespace nereid::test
