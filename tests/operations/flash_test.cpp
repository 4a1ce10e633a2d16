#include <algorithm>
#include <cmath>

#include "autotune/operation.hpp"
#include "operations/built_in.hpp"
#include "operations/trials/reference.hpp"
#include "tests/operations/flash_support.hpp"

namespace nereid::test {
namespace {

TEST_CASE("prepare covers packed keys whose buffer is longer than any sequence") {
  RuntimeOptions strict = options();
  strict.require_prepared = true;
  Runtime prepared(strict);
  prepare(prepared,
          {.dtype = Dtype::bf16,
           .q_heads = 4,
           .kv_heads = 2,
           .head_dim = 64,
           .causal = true,
           .packed = true},
          {.max_batch = 8, .max_length = 256});
  Workspace workspace(prepared);
  const FlashArgs args = packed_call(workspace, {0, 3}, {0, 200}, 3, 8 * 256);
  flash_attention(prepared, args);
  check_accuracy(compare(workspace, args, reference_for(workspace, args)));
}

TEST_CASE(
    "every flash default is right, and gives the same bits on any number of multiprocessors") {
  RuntimeOptions few = options();
  few.max_multiprocessors = 2;
  Runtime narrow(few);
  const Chip chip = Chip::named(runtime().device().arch);
  Workspace workspace(runtime());
  FlashArgs args = random_call(workspace, 2, 300, 420);
  const AttentionReference reference = reference_for(workspace, args);

  std::vector<Config> configs;
  for (const auto& key : reachable_keys(FlashShape{Dtype::bf16, 4, 2, 64, true}, {})) {
    const Config config = flash_kernel().operation().default_config(key, chip);
    if (!splits_keys(config) && std::ranges::count(configs, config) == 0) configs.push_back(config);
  }
  configs.push_back({{{"USE_WGMMA", 0}, {"BLOCK_HEIGHT", 128}, {"BLOCK_WIDTH", 32}}, 4, 3});
  for (const Config& config : configs) {
    INFO(to_string(config));
    args.config = &config;
    std::vector<std::vector<double>> outputs;
    for (Runtime* each : {&runtime(), &narrow, &narrow}) {
      workspace.poison(args.out);
      flash_attention(*each, args);
      check_accuracy(compare(workspace, args, reference));
      outputs.push_back(workspace.download(args.out).values());
    }
    CHECK(outputs[0] == outputs[1]);
  }
}

TEST_CASE("a capture needs no launch counter, and replays with or without one" * needs_gpu()) {
  RuntimeOptions few = options();
  few.max_multiprocessors = 3;
  Runtime narrow(few);
  Workspace workspace(narrow);
  const FlashArgs args = random_call(workspace, 2, 300, 100);
  const AttentionReference reference = reference_for(workspace, args);
  std::ignore = choice_for(narrow, args);
  for (int round = 0; round < 2; ++round) {
    const auto replay =
        workspace.device().capture([&](Stream stream) { flash_attention(narrow, args, stream); });
    for (int time = 0; time < 2; ++time) {
      workspace.poison(args.out);
      replay();
      check_accuracy(compare(workspace, args, reference));
    }
    flash_attention(narrow, args);  // From here on there are counters.
  }
}

TEST_CASE("more batches and heads than a grid dimension holds" * needs_gpu()) {
  for (const auto& [batch, heads] : {std::pair(70000, 2), {1, 140000}}) {
    Workspace workspace(runtime());
    const FlashArgs args = random_call(workspace, batch, 2, 3, heads, heads / 2);
    flash_attention(runtime(), args);
    check_accuracy(compare(workspace, args, reference_for(workspace, args)));
  }
}

TEST_CASE("a packed sequence is not harmed by NaN after its end") {
  for (const Path path : flash_paths()) {
    Workspace workspace(runtime());
    FlashArgs args = packed_call(workspace, {0, 70, 70, 100}, {0, 70, 75, 130}, 100, 200);
    args.config = config_of(path);
    workspace.poison(args.k.slice(0, 130, 200));
    workspace.poison(args.v.slice(0, 130, 200));
    workspace.poison(args.v.slice(0, 70, 75));
    flash_attention(runtime(), args);
    check_accuracy(compare(workspace, args, reference_for(workspace, args)));
  }
}

TEST_CASE("the queries after a packed sequence do not change its bits" * needs_hopper()) {
  Workspace workspace(runtime());
  FlashArgs args = packed_call(workspace, {0, 35, 100}, {0, 700, 800}, 100, 800);
  args.config = config_of(Path::hopper);
  const auto first_sequence = [&] {
    flash_attention(runtime(), args);
    return workspace.download(args.out.slice(0, 0, 35)).values();
  };
  const std::vector<double> before = first_sequence();
  workspace.copy(args.q.slice(0, 35, 100), workspace.normal(Dtype::bf16, {65, 4, 64}, 64));
  CHECK(first_sequence() == before);
}

TEST_CASE("a packed batch may have more sequences than a warp has lanes") {
  std::vector<double> starts = {0};
  for (int sequence = 0; sequence < 100; ++sequence)
    starts.push_back(starts.back() + sequence * 7 % 11);
  for (const Path path : flash_paths()) {
    Workspace workspace(runtime());
    FlashArgs args = packed_call(workspace, starts, starts, static_cast<int>(starts.back()),
                                 static_cast<int>(starts.back()));
    args.config = config_of(path);
    flash_attention(runtime(), args);
    check_accuracy(compare(workspace, args, reference_for(workspace, args)));
  }
}

TEST_CASE("key offsets out of range give NaN for their sequence alone") {
  for (const Path path : flash_paths()) {
    Workspace workspace(runtime());
    FlashArgs args = packed_call(workspace, {0, 10, 20, 2e9}, {0, 10, 2e9, -5}, 30, 30);
    args.config = config_of(path);
    workspace.copy(args.out, args.q);
    flash_attention(runtime(), args);
    CHECK(workspace.download(args.out.slice(0, 0, 10)).count_nans() == 0);
    CHECK(workspace.download(args.out.slice(0, 10, 30)).count_nans() == 20 * 4 * 64);
  }
}

TEST_CASE("flash attention reaches rows more than 2^31 elements apart") {
  constexpr std::int64_t apart = (std::int64_t{1} << 31) + 4096;
  Workspace workspace(runtime());
  const FlashArgs near = random_call(workspace, 2, 5, 9);
  const auto memory =
      workspace.device().allocate(2 * (apart + near.v.elements()), jit::Placement::device);
  FlashArgs far = near;
  far.v = Tensor(memory.get(), Dtype::bf16, {2, 9, 2, 64}, {apart, 128, 64, 1});
  for (int batch = 0; batch < 2; ++batch)
    workspace.copy(far.v.select(0, batch), near.v.select(0, batch));
  for (const Path path : flash_paths()) {
    far.config = config_of(path);
    workspace.poison(far.out);
    flash_attention(runtime(), far);
    check_accuracy(compare(workspace, near, reference_for(workspace, near)));
  }
}

TEST_CASE("a packed batch that TMA cannot describe is refused by its size" * needs_hopper()) {
  Workspace workspace(runtime());
  FlashArgs args = packed_call(workspace, {0, 5}, {0, 9}, 5, 9);
  args.k = args.v = Tensor(args.k.data(), Dtype::bf16, {1 << 25, 2, 64}, {0, 64, 1});
  args.config = config_of(Path::hopper);
  check_error(ErrorCode::unsupported, {"33554432 tokens"},
              [&] { flash_attention(runtime(), args); });
}

TEST_CASE("a new length compiles nothing after prepare") {
  RuntimeOptions strict = options();
  strict.require_prepared = true;
  Runtime prepared(strict);
  CHECK(prepare(prepared, FlashShape{Dtype::bf16, 4, 2, 64, true}, {1, 40000}) == 0);
  const std::size_t kernels = prepared.kernels().size();
  CHECK(kernels <= 12);  // The candidates of the cost model.
  Workspace workspace(prepared);
  const FlashArgs longest = random_call(workspace, 1, 40000, 40000);
  for (int length = 1; length <= 40000; length += 40) {
    const auto cut = [&](const Tensor& tensor) { return tensor.slice(1, 0, length); };
    const FlashArgs args = {.q = cut(longest.q),
                            .k = cut(longest.k),
                            .v = cut(longest.v),
                            .out = cut(longest.out),
                            .causal = true};
    std::ignore = choice_for(prepared, args);
  }
  CHECK(prepared.kernels().size() == kernels);
}

TEST_CASE("empty flash calls do nothing") {
  Workspace workspace(runtime());
  const FlashArgs args = random_call(workspace, 2, 3, 3);
  for (const int axis : {0, 1}) {
    const auto keys = [&](const Tensor& tensor) {
      return axis == 0 ? tensor.slice(0, 0, 0) : tensor;
    };
    flash_attention(runtime(), {.q = args.q.slice(axis, 0, 0),
                                .k = keys(args.k),
                                .v = keys(args.v),
                                .out = args.out.slice(axis, 0, 0)});
  }
  CHECK(workspace.download(args.out).count_nans() == args.out.elements());
}

TEST_CASE("a wrong flash call names the cause and writes nothing") {
  Workspace workspace(runtime());
  const FlashArgs good = random_call(workspace, 2, 8, 8);
  const auto refused = [&](ErrorCode code, std::initializer_list<std::string_view> words,
                           const std::function<void(FlashArgs&)>& spoil) {
    FlashArgs args = good;
    spoil(args);
    check_error(code, words, [&] { flash_attention(runtime(), args); });
  };
  constexpr ErrorCode invalid = ErrorCode::invalid_argument;
  refused(invalid, {"k must be", "[2, *, *, 64]", "[1, 8, 2, 64]"},
          [](auto& args) { args.k = args.k.slice(0, 0, 1); });
  refused(invalid, {"v must be", "is missing"}, [](auto& args) { args.v = {}; });
  refused(invalid, {"v must be bf16", "f16"},
          [&](auto& args) { args.v = workspace.normal(Dtype::f16, {2, 8, 2, 64}); });
  refused(invalid, {"out must have q's dtype"},
          [&](auto& args) { args.out = workspace.normal(Dtype::f32, {2, 8, 4, 64}); });
  refused(invalid, {"3 query heads", "2 KV heads"}, [](auto& args) {
    args = {.q = args.q.slice(2, 0, 3), .k = args.k, .v = args.v, .out = args.out.slice(2, 0, 3)};
  });
  refused(ErrorCode::unsupported, {"from 1 to 512", "not 0"}, [](auto& args) {
    args.q = args.q.slice(3, 0, 0);
    args.k = args.k.slice(3, 0, 0);
  });
  refused(invalid, {"same memory"}, [](auto& args) { args.out = args.q; });
  refused(invalid, {"lse must be"}, [](auto& args) { args.lse = args.lse.transpose(1, 2); });
  refused(invalid, {"scale must be"}, [](auto& args) { args.scale = NAN; });
  refused(invalid, {"soft_cap"}, [](auto& args) { args.scoring.soft_cap = -1; });
  refused(invalid, {"window"}, [](auto& args) { args.scoring.window.left = -2; });
  refused(invalid, {"bias must be", "[2, 4, 8, 8]"},
          [](auto& args) { args.scoring.bias = args.q; });
  refused(invalid, {"scales.k", "8-bit"},
          [&](auto& args) { args.scales.k = workspace.normal(Dtype::f32, {1}); });
  refused(invalid, {"key_offsets"},
          [&](auto& args) { args.query_offsets = workspace.filled(Dtype::i32, {3}, {}); });

  const auto with = [&](const Config& config, std::initializer_list<std::string_view> words) {
    refused(invalid, words, [&](auto& args) { args.config = &config; });
  };
  with({{{"BLOCK_WIDTH", 100}}}, {"BLOCK_WIDTH must be a multiple of 16"});
  with({{{"BLOCK_DEPTH", 64}}}, {"no constant BLOCK_DEPTH"});
  with({{{"BLOCK_WIDTH", 256}}, 0, 8}, {"flash cannot run with"});
  CHECK(workspace.download(good.out).count_nans() == good.out.elements());
}

TEST_CASE("a batch-invariant flash call gives a sequence the same bits alone and anywhere") {
  RuntimeOptions strict = options();
  strict.require_prepared = true;
  Runtime prepared(strict);
  prepare(prepared,
          FlashShape{.q_heads = 1, .kv_heads = 1, .head_dim = 64, .batch_invariant = true},
          {.max_batch = 133, .max_length = 1024});
  Workspace workspace(prepared);
  const FlashArgs one = random_call(workspace, 1, 1, 1024, 1, 1);
  const auto last_of = [&](std::int64_t batch) {
    const auto repeated = [&](const Tensor& tensor) {
      return Tensor(tensor.data(), tensor.dtype(), {batch, tensor.size(1), 1, 64}, {0, 64, 64, 1});
    };
    const FlashArgs args = {.q = repeated(one.q),
                            .k = repeated(one.k),
                            .v = repeated(one.v),
                            .out = workspace.poisoned(Dtype::bf16, {batch, 1, 1, 64}),
                            .lse = workspace.poisoned(Dtype::f32, {batch, 1, 1}),
                            .batch_invariant = true};
    flash_attention(prepared, args);
    const auto bits_of = [&](std::int64_t index) {
      return std::pair(workspace.download(args.out.select(0, index)).values(),
                       workspace.download(args.lse.select(0, index)).values());
    };
    CHECK(bits_of(0) == bits_of(batch - 1));
    return bits_of(batch - 1);
  };
  CHECK(last_of(1) == last_of(133));
}

}  // namespace
}  // namespace nereid::test
