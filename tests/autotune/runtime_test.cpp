// Where a call runs, and when it may stall.
#include <thread>

#include "autotune/runtime_state.hpp"
#include "tests/harness/add_operation.hpp"
#include "tests/harness/cuda_support.hpp"

namespace nereid::test {
namespace {

TEST_CASE("runtime: under require_prepared, a miss is an error that launches nothing") {
  RuntimeOptions chosen = options();
  chosen.require_prepared = true;
  chosen.autotune = true;
  Runtime strict(chosen);
  Sums sums(strict);
  check_error(ErrorCode::not_prepared, {"add", "AMOUNT=1 count<=4", "prepare"},
              [&] { sums.add(1); });
  CHECK(strict.kernels().empty());

  add_kernel().prepare(strict, std::vector{add_key(1, 4), add_key(1, 8)});
  sums.add(1);
  Sums(strict, nullptr, 100).add(1);
  const Config other = add_config(right_and_faster);
  check_error(ErrorCode::not_prepared, {"AMOUNT=1"}, [&] { sums.add(1, nullptr, &other); });
  check_error(ErrorCode::not_prepared, {"AMOUNT=2"}, [&] { sums.add(2); });
  CHECK(strict.kernels().size() == 1);
  CHECK(sums.are(1));
}

TEST_CASE("runtime: a wrong config is refused, with the cause") {
  Sums sums(runtime());
  const auto check_refused = [&](const Config& config, std::string_view cause) {
    check_error(ErrorCode::invalid_argument, {cause}, [&] { sums.add(1, nullptr, &config); });
  };
  check_refused({{{"VARIENT", 1}}}, "no constant VARIENT; its default config is VARIANT=1");
  check_refused({{{"VARIANT", 99}}}, "add cannot run with VARIANT=99");
  check_refused({.num_warps = 33}, "num_warps must be from 1 to 32");
  check_refused({.num_stages = -1}, "num_stages");
  check_refused({.num_ctas = 2}, "does not use NUM_CTAS, so num_ctas can only be 1");
  check_refused({.maxnreg = 8}, "maxnreg must be from 24 to 255");
  CHECK(sums.are(0));
}

TEST_CASE("runtime: a call runs on the caller's own stream" * needs_gpu()) {
  const auto stream = new_stream(jit::context_of(nullptr));
  Sums sums(runtime(), stream.get());
  for (int call = 0; call < 100; ++call) sums.add(1, stream.get());
  CHECK(sums.are(100));
}

TEST_CASE("runtime: a captured call runs once in each replay" * needs_gpu()) {
  Sums sums(runtime());
  sums.add();
  runtime().synchronize();
  const auto replay = runtime().state().dispatcher(nullptr).device()->capture(
      [&](Stream stream) { sums.add(1, stream); });
  CHECK(sums.are(1));
  replay();
  replay();
  CHECK(sums.are(3));
}

TEST_CASE("runtime: a thread with no context gets device 0, and is left with none" * needs_gpu()) {
  std::jthread([] {
    Sums sums(runtime());
    sums.add();
    CHECK(sums.are(1));
    CHECK(current_context() == nullptr);
  }).join();
}

TEST_CASE("runtime: a call runs in its stream's context, or else the thread's" * needs_gpu()) {
  Runtime shared(options());
  Sums in_primary(shared);
  in_primary.add();
  {
    const auto context = new_context();
    const auto stream = new_stream(context.get());
    const CUctx_st* before = current_context();
    Sums in_second(shared, stream.get());
    in_second.add(1, stream.get());
    CHECK(in_second.are(1));
    CHECK(current_context() == before);
    CHECK(shared.kernels().size() == 2);

    const jit::ContextScope scope(context.get());
    in_second.add();
    shared.synchronize();
    CHECK(in_second.are(2));
    CHECK(shared.kernels().size() == 2);
  }
  in_primary.add();  // The runtime outlives the second context.
  CHECK(in_primary.are(2));
}

TEST_CASE("runtime: memory of a context that has gone is not freed again" * needs_gpu()) {
  Runtime shared(options());
  auto context = new_context();
  std::optional<Sums> old(std::in_place, shared, new_stream(context.get()).get());
  context.reset();

  context = new_context();
  const jit::ContextScope scope(context.get());
  Sums at_the_same_addresses(shared);
  old.reset();
  at_the_same_addresses.add();
  CHECK(at_the_same_addresses.are(1));
}

TEST_CASE("runtime: loading, allocating and freeing leave another's capture whole" * needs_gpu()) {
  const jit::ContextScope scope(jit::context_of(nullptr));
  const auto captured = new_stream(current_context());
  const auto other = new_stream(current_context());
  Runtime fresh(options());
  check(driver().cuStreamBeginCapture(captured.get(), CU_STREAM_CAPTURE_MODE_GLOBAL), "capture");
  const auto work = [&] {
    const PagedPlan plan(fresh, {.q_heads = 1, .kv_heads = 1, .head_dim = 64}, other.get());
    Sums(fresh, other.get()).add(1, other.get());
  };
  CHECK_NOTHROW(work());
  CUgraph graph = nullptr;
  CHECK(driver().cuStreamEndCapture(captured.get(), &graph) == CUDA_SUCCESS);
  driver().cuGraphDestroy(graph);
}

}  // namespace
}  // namespace nereid::test
