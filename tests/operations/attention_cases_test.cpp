// Small inputs with known answers, on every attention kernel.
#include <cmath>
#include <numbers>

#include "support/dtype.hpp"
#include "tests/operations/attention_support.hpp"

namespace nereid::test {
namespace {

constexpr std::array all_dtypes = {Dtype::f16, Dtype::bf16, Dtype::f32, Dtype::e4m3};

double one(int /*key*/) { return 1; }

TEST_CASE("causal masks align bottom-right, and rows that see no key give 0 and -inf") {
  for (const Dtype dtype : all_dtypes) {
    const Problem short_of_keys = {.dtype = dtype, .queries = 5, .keys = 2};
    check_everywhere(short_of_keys, {0, 0, 0, 1, 1.5});
    check_everywhere({.dtype = dtype, .queries = 2, .keys = 5}, {2.5, 3});
    check_everywhere({.dtype = dtype, .queries = 3, .keys = 0}, {0, 0, 0});
    for (const Path path : paths()) {
      const std::vector<double> lse = solve(path, short_of_keys).lse;
      CHECK(lse[2] == -HUGE_VAL);
      CHECK(lse[4] == doctest::Approx(std::numbers::ln2).epsilon(1e-5));
    }
  }
}

TEST_CASE("a soft cap is precise for scores on either side of its cubic's reach") {
  constexpr double cap = 50;
  constexpr int keys = 4096;
  for (const double score : {7.7, 9.6, 11.9, 14.9}) {
    const double capped = cap * std::tanh(score / cap);
    const Problem problem = {
        .keys = keys, .q = 1, .v = one, .scale = score / 128, .scoring = {.soft_cap = cap}};
    for (const Path path : paths()) {
      INFO(name_of(path), " at ", score);
      CHECK(std::abs(solve(path, problem).lse[0] - std::log(keys) - capped) < 1e-4 * capped);
    }
  }
}

TEST_CASE("whole tiles of queries may see no key") {
  std::vector<double> wanted(400, 0);
  wanted.back() = 1;
  check_everywhere({.queries = 400, .keys = 1}, wanted);
}

TEST_CASE("scores far from zero keep their differences") {
  for (const Dtype dtype : {Dtype::f16, Dtype::bf16, Dtype::f32}) {
    check_everywhere({.dtype = dtype, .keys = 2, .q = 256, .k = [](int) { return -256; }}, {1.5});
    // Each of these scores, once scaled, is rounded by more than any probability can take.
    check_everywhere({.dtype = dtype, .keys = 255, .q = 60000, .k = [](int) { return 60000; }},
                     {128});
    check_everywhere({.dtype = dtype,
                      .keys = 700,
                      .q = 60000,
                      .k = [](int key) { return key == 2 ? 60000 : 30000; }},
                     {3});
  }
}

TEST_CASE("the largest score may come in any tile") {
  for (const int top : {0, 130, 699}) {
    check_everywhere({.dtype = Dtype::f16,
                      .keys = 700,
                      .q = 1,
                      .k = [&](int key) { return key == top ? 3 : 0.125; }},
                     {top + 1.0});
  }
}

TEST_CASE("values near the dtype's limit do not overflow") {
  for (const auto& [dtype, value] : {std::pair(Dtype::f16, 65504.0),
                                     {Dtype::bf16, 3e38},
                                     {Dtype::f32, 3e38},
                                     {Dtype::e4m3, 448.0}}) {
    check_everywhere({.dtype = dtype, .keys = 1000, .v = [&](int) { return value; }},
                     {round_to(dtype, value)});
  }
}

TEST_CASE("the mean of values at the dtype's very limit stays finite, whatever the scores") {
  for (const auto& [dtype, most] :
       {std::pair(Dtype::f16, 65504.0), {Dtype::bf16, 0x1.fep127}, {Dtype::f32, 0x1.fffffep127}}) {
    const auto value = [most = most](int /*key*/) { return most; };
    check_everywhere({.dtype = dtype,
                      .queries = 60,
                      .keys = 60,
                      .q = 1,
                      .k = [](int key) { return std::sin(key * key) / 2; },
                      .v = value},
                     std::vector(60, most));
  }
}

TEST_CASE("a window keeps both of its edges") {
  for (const Dtype dtype : {Dtype::bf16, Dtype::f32}) {
    check_everywhere({.dtype = dtype, .keys = 7, .scoring = {.window = {3, 0}}}, {5.5});
    check_everywhere({.dtype = dtype, .queries = 2, .keys = 130, .scoring = {.window = {0, 0}}},
                     {129, 130});
  }
  for (const Path path : flash_paths()) {
    const Problem both_sides = {
        .queries = 5, .keys = 5, .causal = false, .scoring = {.window = {1, 2}}};
    CHECK(solve(path, both_sides).out == std::vector{2.0, 2.5, 3.5, 4.0, 4.5});
    const Problem vast = {
        .queries = 2, .keys = 5, .causal = false, .scoring = {.window = {INT64_MAX, INT64_MAX}}};
    CHECK(solve(path, vast).out == std::vector{3.0, 3.0});
  }
}

TEST_CASE("a sink counts once, however the keys are split") {
  Workspace workspace(runtime());
  const Scoring sink = {.sinks = workspace.filled(Dtype::f32, {1}, std::array{std::log(40000.0)})};
  check_everywhere({.keys = 40000, .v = one, .scoring = sink}, {0.5});
  for (const Path path : paths()) {
    const Answer alone = solve(path, {.keys = 0, .scoring = sink});
    CHECK(alone.out[0] == 0);
    CHECK(alone.lse[0] == doctest::Approx(std::log(40000.0)));
  }
}

TEST_CASE("a soft cap is right where some tiles lie far below it and others near it") {
  constexpr int keys = 1000;
  constexpr double cap = 20;
  for (const double outlier : {0.25, 2.0, -2.0}) {
    const auto key_value = [&](int key) { return key == 300 ? outlier : (key % 8 - 4) / 8.0; };
    const auto value = [](int key) { return key == 300 ? 512 : key % 8; };
    double sum = 0;
    double weighted = 0;
    for (int key = 0; key < keys; ++key) {
      const double probability = std::exp(cap * std::tanh(std::sqrt(128.0) * key_value(key) / cap));
      sum += probability;
      weighted += probability * value(key);
    }
    check_everywhere(
        {.keys = keys, .q = 1, .k = key_value, .v = value, .scoring = {.soft_cap = cap}},
        {weighted / sum});
  }
}

TEST_CASE("a scale of zero or below works") {
  const auto rising = [](int key) { return key; };
  check_everywhere({.keys = 5, .q = 1, .k = rising, .scale = 0}, {3});
  check_everywhere({.keys = 5, .q = 1, .k = rising, .scale = -1}, {1});
  check_everywhere({.keys = 5, .scale = 1e10, .scoring = {.soft_cap = 1e-30}}, {3});
}

TEST_CASE("the scales of 8-bit tensors apply, and one of zero is no fault") {
  Workspace workspace(runtime());
  const auto scale = [&](double value) {
    return workspace.filled(Dtype::f32, {1}, std::array{value});
  };
  check_everywhere(
      {.dtype = Dtype::e4m3, .keys = 40, .v = [](int) { return 2; }, .scales = {.v = scale(0.25)}},
      {0.5});
  check_everywhere({.dtype = Dtype::e4m3,
                    .keys = 5,
                    .q = 1,
                    .k = [](int key) { return key; },
                    .scales = {.k = scale(0)}},
                   {3});
}

TEST_CASE("e4m3 stays accurate over 128k keys" * needs_gpu()) {
  check_everywhere({.dtype = Dtype::e4m3,
                    .keys = 1 << 17,
                    .v = [](int key) { return key % 2 == 0 ? 1.125 : 3.5; }},
                   {2.3125});
}

TEST_CASE("a bias of -inf and a false mask hide keys, and may hide all") {
  Workspace workspace(runtime());
  const auto bias = [&](const std::vector<double>& values) {
    return Scoring{.bias = workspace.filled(Dtype::f32, {1, 1, 1, 3}, values)};
  };
  const auto mask = [&](const std::vector<double>& values) {
    return Scoring{.mask = workspace.filled(Dtype::boolean, {1, 1, 1, 3}, values)};
  };
  check_everywhere({.keys = 3, .scoring = bias({0, -HUGE_VAL, std::log(3.0)})}, {2.5});
  check_everywhere({.keys = 3, .scoring = bias({-HUGE_VAL})}, {0});
  check_everywhere({.keys = 3, .scoring = bias({-3.4e38})}, {2});
  check_everywhere({.keys = 3, .scoring = mask({0, 1, 1})}, {2.5});
  check_everywhere({.keys = 3, .scoring = mask({0})}, {0});
}

TEST_CASE("NaN in a hidden key does no harm, and in a visible one it shows") {
  const auto last_is_nan = [](int key) { return key == 2 ? NAN : 1; };
  for (const Path path : flash_paths()) {
    Workspace workspace(runtime());
    const Tensor q = workspace.normal(Dtype::bf16, {1, 3, 1, 128});
    std::vector<double> keys(3UL * 128);
    for (std::size_t i = 0; i < keys.size(); ++i) keys[i] = last_is_nan(static_cast<int>(i / 128));
    const Tensor out = workspace.poisoned(Dtype::bf16, {1, 3, 1, 128});
    flash_attention(runtime(), {.q = q,
                                .k = workspace.filled(Dtype::bf16, {1, 3, 1, 128}, keys),
                                .v = q,
                                .out = out,
                                .causal = true,
                                .config = config_of(path)});
    CHECK(workspace.download(out.slice(1, 0, 2)).count_nans() == 0);
    CHECK(workspace.download(out.slice(1, 2, 3)).count_nans() == 128);
  }
}

}  // namespace
}  // namespace nereid::test
