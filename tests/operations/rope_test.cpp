#include <cmath>
#include <numbers>
#include <vector>

#include "operations/built_in.hpp"
#include "operations/trials/reference.hpp"
#include "tests/harness/support.hpp"

namespace nereid::test {
namespace {

using Values = std::vector<double>;

const Values far_positions = {0, 1, 131071, 1e6, 2147483647, -5, 77};

Config tile(int height, int width, int warps) {
  return {.constants = {{"BLOCK_HEIGHT", height}, {"BLOCK_WIDTH", width}}, .num_warps = warps};
}

struct Rope {
  Workspace workspace{runtime()};

  Tensor positions(const Workspace::Shape& shape, const Values& values = far_positions) {
    return workspace.filled(Dtype::i32, shape, values);
  }
  [[nodiscard]] Values values(const Tensor& tensor) const {
    return workspace.download(tensor).values();
  }
  void check_call(const RopeArgs& args) const {
    const RopeReference reference(workspace, args);
    rope(runtime(), args);
    check_accuracy(reference.compare(workspace, args));
  }
  void check_near(const Tensor& tensor, const Values& wanted) const {
    const Values got = values(tensor);
    REQUIRE(got.size() == wanted.size());
    for (std::size_t i = 0; i < got.size(); ++i) CHECK(std::abs(got[i] - wanted[i]) < 1e-5);
  }
};

TEST_CASE_FIXTURE(Rope, "rope: the angle is exact at position one million") {
  Values head(128);
  head[1] = 1;
  const Tensor q = workspace.filled(Dtype::f32, {1, 1, 128}, head);
  rope(runtime(), {.q = q, .positions = positions({1}, {1e6}), .base = 500000});
  head[1] = -0.63498;
  head[65] = 0.77253;
  check_near(q, head);
}

TEST_CASE_FIXTURE(Rope, "rope: a quarter turn shows each form") {
  const RopeFrequencies quarter(Values(2, std::numbers::pi / 2), 2);
  RopeArgs args{.q = workspace.filled(Dtype::f32, {1, 1, 5}, Values{1, 2, 3, 4, 5}),
                .positions = positions({1}, {1}),
                .frequencies = &quarter,
                .q_out = workspace.poisoned(Dtype::f32, {1, 1, 5})};
  const auto gives = [&](const Values& wanted) {
    rope(runtime(), args);
    check_near(args.q_out, wanted);
  };
  gives({-6, -8, 2, 4, 5});
  args.inverse = true;
  gives({6, 8, -2, -4, 5});
  args.pairing = Pairing::interleaved;
  gives({4, -2, 8, -6, 5});
  CHECK(values(args.q) == Values{1, 2, 3, 4, 5});
}

TEST_CASE_FIXTURE(Rope, "rope: Q and K rotate inside a fused QKV, and V is untouched") {
  for (const Dtype dtype : {Dtype::f16, Dtype::bf16, Dtype::f32}) {
    const Tensor qkv = workspace.normal(dtype, {2, 7, 3, 5, 128});
    const Values v = values(qkv.select(2, 2));
    check_call({.q = qkv.select(2, 0), .k = qkv.select(2, 1), .positions = positions({2, 7})});
    CHECK(values(qkv.select(2, 2)) == v);
  }
}

TEST_CASE_FIXTURE(Rope, "rope: the reference notices a call that did not happen") {
  const RopeArgs args{.q = workspace.normal(Dtype::bf16, {7, 2, 16}), .positions = positions({7})};
  CHECK_FALSE(RopeReference(workspace, args).compare(workspace, args).passed());
}

TEST_CASE_FIXTURE(Rope, "rope: every config and alignment gives the same bits") {
  const Tensor original = workspace.normal(Dtype::f16, {7, 21, 96});
  const auto result = [&](const Config& config, int offset) {
    const Tensor flat = workspace.poisoned(Dtype::f16, {original.elements() + offset});
    const Tensor qk(flat.slice(0, offset, flat.size(0)).data(), Dtype::f16, original.shape());
    workspace.copy(qk, original);
    check_call({.q = qk.slice(1, 0, 18),
                .k = qk.slice(1, 18, 21),
                .positions = positions({7}),
                .config = &config});
    return values(qk);
  };
  const Values usual = result({}, 0);
  CHECK(result({}, 1) == usual);
  for (const Config& config :
       {tile(1, 1, 1), tile(4, 4, 2), tile(8, 32, 4), tile(64, 64, 1), tile(1024, 1024, 32)}) {
    INFO(to_string(config));
    CHECK(result(config, 0) == usual);
  }
}

TEST_CASE_FIXTURE(Rope, "rope: sliced, transposed and reversed views") {
  const Tensor whole = workspace.normal(Dtype::bf16, {32, 32, 32, 32});
  const auto part = [](const Tensor& view) {
    return view.slice(0, 1, 3).slice(1, 3, 10).slice(2, 4, 7);
  };
  const Tensor by_token = positions({7, 2}).transpose(0, 1);
  check_call({.q = part(whole.transpose(1, 2)), .positions = by_token});
  check_call({.q = part(whole.transpose(0, 3)), .positions = by_token});
  const Tensor last = whole.slice(0, 31, 32).slice(3, 31, 32);
  check_call({.q = {last.data(), Dtype::bf16, {2, 7, 3, 32}, {-32768, 1024, 32, -1}},
              .positions = by_token});
}

TEST_CASE_FIXTURE(Rope, "rope: an input may broadcast when the output is apart") {
  const Tensor head = workspace.normal(Dtype::f16, {80});
  const Tensor repeated(head.data(), Dtype::f16, {7, 2, 80}, {0, 0, 1});
  check_call({.q = repeated,
              .k = repeated,
              .positions = positions({7}),
              .rotary_dim = 32,
              .q_out = workspace.poisoned(Dtype::f16, {7, 2, 80}),
              .k_out = workspace.poisoned(Dtype::f16, {7, 2, 80})});
}

TEST_CASE_FIXTURE(Rope, "rope: custom frequencies may be 0, negative or above a turn") {
  const RopeFrequencies odd(Values{0, -0.3, -1e-30, 7, 100, 1e-9});
  check_call({.q = workspace.normal(Dtype::f32, {7, 2, 12}),
              .positions = positions({7}),
              .frequencies = &odd});
}

TEST_CASE_FIXTURE(Rope, "rope: tables are read by position or by token") {
  RopeArgs args{.q = workspace.filled(Dtype::f32, {2, 1, 2}, Values{1, 0}),
                .cos = workspace.filled(Dtype::f32, {2, 1}, Values{2, 3}),
                .sin = workspace.filled(Dtype::f32, {2, 1}, Values{4, 5}),
                .q_out = workspace.poisoned(Dtype::f32, {2, 1, 2})};
  rope(runtime(), args);
  check_near(args.q_out, {2, 4, 3, 5});
  args.positions = positions({2}, {1, 0});
  rope(runtime(), args);
  check_near(args.q_out, {3, 5, 2, 4});

  for (const double outside : {-1.0, 2.0, 0x1p32}) {
    args.positions = workspace.filled(Dtype::i64, {2}, Values{1, outside});
    rope(runtime(), args);
    check_near(args.q_out.select(0, 0), {3, 5});
    CHECK(workspace.download(args.q_out).count_nans() == 2);
  }
}

TEST_CASE_FIXTURE(Rope, "rope: the widest head, and values near the dtype's limit") {
  check_call({.q = workspace.filled(Dtype::f16, {7, 1, 512}, Values{46000, -46000, 6e-8}),
              .positions = positions({7})});
}

TEST_CASE_FIXTURE(Rope, "rope: more heads or sequences than a grid's second axis could hold") {
  const Config tall = tile(1024, 64, 2);
  check_call({.q = workspace.normal(Dtype::f16, {2, 70001, 2}),
              .positions = positions({2}),
              .config = &tall});
  const Config narrow = tile(1, 1, 1);
  check_call({.q = workspace.normal(Dtype::f16, {66000, 1, 1, 2}),
              .positions = positions({66000, 1}),
              .config = &narrow});
}

TEST_CASE("rope: empty calls launch nothing") {
  Runtime fresh(options());
  Workspace workspace(fresh);
  for (const Workspace::Shape& shape : {Workspace::Shape{0, 3, 2, 8}, {2, 0, 2, 8}, {2, 3, 0, 8}}) {
    rope(fresh, {.q = {nullptr, Dtype::f16, shape},
                 .positions = workspace.filled(Dtype::i32, {shape[0], shape[1]}, far_positions)});
  }
  CHECK(fresh.kernels().empty());
}

TEST_CASE("rope: after prepare, no length, base, direction or alignment needs another kernel") {
  RuntimeOptions strict = options();
  strict.require_prepared = true;
  Runtime prepared(strict);
  prepare(prepared,
          RopeShape{.dtype = Dtype::f16,
                    .q_heads = 9,
                    .head_dim = 24,
                    .rotary_dim = 16,
                    .pairing = Pairing::interleaved},
          {.max_batch = 1, .max_length = 100});
  const std::size_t loaded = prepared.kernels().size();
  Workspace workspace(prepared);
  const Tensor all = workspace.normal(Dtype::f16, {100, 9, 32});
  const Tensor positions = workspace.filled(Dtype::i64, {100}, far_positions);
  for (int tokens = 1; tokens <= 100; tokens += 3) {
    const RopeArgs args{.q = all.slice(0, 0, tokens).slice(2, tokens % 2, tokens % 2 + 24),
                        .positions = positions.slice(0, 0, tokens),
                        .base = 1000 + tokens % 7,
                        .rotary_dim = 16,
                        .pairing = Pairing::interleaved,
                        .inverse = tokens % 5 == 0};
    const RopeReference reference(workspace, args);
    rope(prepared, args);
    check_accuracy(reference.compare(workspace, args));
  }
  CHECK(prepared.kernels().size() == loaded);
}

TEST_CASE("rope: the tuner's trial for a key has that key, and passes") {
  const RopeShape everything{.dtype = Dtype::bf16,
                             .q_heads = 3,
                             .k_heads = 1,
                             .head_dim = 64,
                             .rotary_dim = 32,
                             .pairing = Pairing::interleaved,
                             .position_axes = 3,
                             .table_dtype = Dtype::bf16,
                             .out_of_place = true};
  for (const Key& key : reachable_keys(everything, {.max_batch = 1, .max_length = 2})) {
    const auto trial = rope_trial(runtime(), key, nullptr);
    CHECK(to_string(trial->key()) == to_string(key));
    check_accuracy(trial->check(nullptr));
  }
}

TEST_CASE_FIXTURE(Rope, "rope: bad arguments are named, and write nothing") {
  const Tensor all = workspace.normal(Dtype::f16, {4, 4, 4, 16});
  const Values before = values(all);
  const Tensor q = all.select(0, 0);
  const Tensor k = all.select(0, 1);
  const Tensor spare = all.select(0, 2);
  const Tensor at = positions({4});
  const Tensor table = workspace.normal(Dtype::f32, {9, 8});
  const Tensor bf16_table = workspace.normal(Dtype::bf16, {9, 8});
  const RopeFrequencies eight(8, 1e4);
  const Config uneven = tile(3, 64, 4);
  const auto refused = [&](std::initializer_list<std::string_view> words, const RopeArgs& args) {
    check_error(ErrorCode::invalid_argument, words, [&] { rope(runtime(), args); });
    CHECK(values(all) == before);
  };
  refused({"q must be", "missing"}, {.positions = at});
  refused({"f16, bf16 or f32"}, {.q = positions({4, 1, 2}), .positions = at});
  refused({"even head dim"}, {.q = q.slice(2, 0, 15), .positions = at});
  refused({"broadcast"}, {.q = {q.data(), Dtype::f16, {4, 4, 16}, {0, 16, 1}}, .positions = at});
  refused({"k must be"}, {.q = q, .k = k.slice(2, 0, 8), .positions = at});
  refused({"same memory"}, {.q = q, .k = q, .positions = at});
  refused({"positions", "missing"}, {.q = q});
  refused({"positions must be"}, {.q = q, .positions = at.slice(0, 0, 3)});
  refused({"positions", "i32"}, {.q = q, .positions = table.select(0, 0).slice(0, 0, 4)});
  refused({"base"}, {.q = q, .positions = at, .base = 0});
  refused({"only one"}, {.q = q, .positions = at, .base = 1e4, .frequencies = &eight});
  refused({"only one"}, {.q = q, .positions = at, .base = 1e4, .cos = table, .sin = table});
  refused({"rotary_dim is 18"}, {.q = q, .positions = at, .rotary_dim = 18});
  refused({"rotary_dim", "-2"}, {.q = q, .positions = at, .rotary_dim = -2});
  refused({"are for 8"}, {.q = q, .positions = at, .frequencies = &eight, .rotary_dim = 16});
  refused({"sin", "missing"}, {.q = q, .positions = at, .cos = table});
  refused({"cos", "missing"}, {.q = q, .positions = at, .sin = table});
  refused({"sin must be"}, {.q = q, .positions = at, .cos = table, .sin = table.slice(0, 0, 8)});
  refused({"no positions"}, {.q = q, .cos = table, .sin = table});
  refused({"f32, or f16"}, {.q = q, .positions = at, .cos = bf16_table, .sin = bf16_table});
  refused({"sum to the 8"}, {.q = q, .positions = at, .sections = {{2, 2, 2}}});
  refused({"sum to the 8"}, {.q = q, .positions = at, .sections = {{INT32_MAX, INT32_MAX, 5, 5}}});
  refused({"sections"}, {.q = q, .positions = at, .sections = {{4, 0, 4}}});
  refused({"sections"}, {.q = q, .positions = at, .sections = {.interleaved = true}});
  refused({"interleaved"}, {.q = q, .positions = at, .sections = {{2, 3, 3}, true}});
  refused({"[axes"}, {.q = q, .positions = at, .sections = {{4, 4}}});
  refused({"k_out", "missing"}, {.q = q, .k = k, .positions = at, .q_out = spare});
  refused({"k_out is given"}, {.q = q, .k = k, .positions = at, .k_out = spare});
  refused({"same memory"}, {.q = q, .k = k, .positions = at, .q_out = k, .k_out = spare});
  refused({"q_out", "strides"}, {.q = q, .positions = at, .q_out = q.transpose(0, 1)});
  refused({"BLOCK_HEIGHT"}, {.q = q, .positions = at, .config = &uneven});
}

}  // namespace
}  // namespace nereid::test
