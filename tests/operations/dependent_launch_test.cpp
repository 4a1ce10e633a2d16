#include "operations/trials/catalog.hpp"
#include "tests/operations/flash_support.hpp"
#include "tests/operations/paged_support.hpp"

namespace nereid::test {
namespace {

/// It lets the next kernel start at once, and writes its result much later.
JitKernel slow_writer() {
  return JitKernel({.name = "write_late",
                    .source = R"(
    extern "C" __global__ void write_late(int* flag, int value) {
      nereid::hw::release_next_grid();
      for (const long long start = clock64(); clock64() - start < 2000000;) {}
      *flag = value;
    })",
                    .parameters = {{"flag", "*i32"}, {"value", "i32"}}});
}

/// It may assume that all before the kernel ahead of it has finished, and so does not wait.
JitKernel early_reader() {
  return JitKernel({.name = "read_early",
                    .source = R"(
    extern "C" __global__ void read_early(const int* flag, int* seen) {
      *seen = *static_cast<const volatile int*>(flag);
    })",
                    .parameters = {{"flag", "*i32"}, {"seen", "*i32"}},
                    .launch_pdl = true});
}

TEST_CASE("no kernel lets the next start before the one ahead has finished" * needs_gpu()) {
  const JitKernel writer = slow_writer();
  const JitKernel reader = early_reader();
  const Buffer flag(runtime(), Dtype::i32, {1});
  const Buffer seen(runtime(), Dtype::i32, {1});
  int value = 0;
  const auto check_between = [&](const std::string& name, const auto& call) {
    for (int repeat = 0; repeat < 4; ++repeat) {
      writer.launch(runtime(), {.arguments = {flag.view(), ++value}, .grid = Grid{1}});
      call();
      reader.launch(runtime(), {.arguments = {flag.view(), seen.view()}, .grid = Grid{1}});
      runtime().synchronize();
      CHECK_MESSAGE(seen.read()[0] == value, name);
    }
  };

  Workspace workspace(runtime());
  FlashArgs flash = random_call(workspace, 1, 9, 9);
  for (const Path path : flash_paths()) {
    flash.config = config_of(path);
    check_between(name_of(path), [&] { flash_attention(runtime(), flash); });
  }
  const Tensor positions = workspace.filled(Dtype::i32, {9}, std::array{1.0});
  check_between("rope", [&] { rope(runtime(), {.q = flash.q, .positions = positions}); });
  const std::array<AttentionResult, 1> parts = {{{flash.out, flash.lse}}};
  check_between("merge", [&] { merge(runtime(), {parts, parts[0]}); });
  for (const bool act_order : {false, true}) {
    const Workload layer = {
        .op = "linear", .sequences = {{9, 9}}, .linear = {512, 128, 4, 128, false, act_order}};
    const auto trial = catalog_entry(layer.op).trial(runtime(), layer, nullptr);
    check_between("linear", [&] { trial->launch(nullptr, 0, nullptr); });
  }
  for (const PagedRequest request : {PagedRequest{1, 90}, {1, 20000}, {70, 90}}) {
    PagedCall call(runtime(), {request});
    check_between("paged", [&] { paged_attention(call.plan, call.args); });
    check_between("prefixes", [&] { find_shared_prefixes(call.plan, call.args); });
    const Tensor token = call.args.q.slice(0, 0, 1).slice(1, 0, 1);
    check_between("append", [&] {
      append(call.plan, {token, token, call.args.cache, positions.slice(0, 0, 1)});
    });
    const Tensor tokens = call.args.q.slice(1, 0, 1);
    check_between("step", [&] {
      attention_step(call.plan, {.attention = call.args, .k = tokens, .v = tokens});
    });
  }
}

}  // namespace
}  // namespace nereid::test
