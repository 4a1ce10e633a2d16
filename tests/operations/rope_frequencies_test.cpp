// The expected values come from transformers 5.27.1, which works in float32.
#include <cmath>
#include <vector>

#include "tests/harness/support.hpp"

namespace nereid::test {
namespace {

struct Sample {
  int pair;
  double radians;
};

void check_frequencies(const RopeFrequencies& frequencies, double magnitude,
                       std::initializer_list<Sample> samples) {
  CHECK(frequencies.magnitude() == doctest::Approx(magnitude).epsilon(1e-9));
  for (const Sample& sample : samples) {
    INFO("pair ", sample.pair);
    CHECK(std::abs(frequencies.radians()[sample.pair] / sample.radians - 1) < 1e-6);
  }
}

TEST_SUITE_BEGIN("host");

TEST_CASE("rope frequencies: linear scaling") {
  check_frequencies({256, 1e6, LinearScaling{8}}, 1,
                    {{0, 0.125}, {1, 1.1221089e-01}, {64, 1.2500001e-04}, {127, 1.3924674e-07}});
}

TEST_CASE("rope frequencies: dynamic NTK acts only past the original length") {
  check_frequencies({128, 1e4, DynamicNtkScaling{2, 4096, 100}}, 1,
                    {{1, 8.6596435e-01}, {63, 1.1547819e-04}});
  check_frequencies({128, 1e4, DynamicNtkScaling{2, 4096, 10000}}, 1,
                    {{0, 1}, {1, 8.4751707e-01}, {32, 5.0205467e-03}, {63, 2.9740866e-05}});
}

TEST_CASE("rope frequencies: YaRN") {
  check_frequencies({128, 1e6, YarnScaling{.factor = 4, .original_length = 32768}}, 1.138629436,
                    {{0, 1},
                     {23, 6.9783060e-03},
                     {24, 5.3753215e-03},
                     {32, 6.0294115e-04},
                     {39, 6.4903943e-05},
                     {40, 4.4456985e-05},
                     {63, 3.1023444e-07}});
  check_frequencies(
      {64, 150000, YarnScaling{.factor = 32, .original_length = 4096, .truncate = false}},
      1.34657359,
      {{8, 5.0813273e-02},
       {9, 3.1705696e-02},
       {13, 3.8603591e-03},
       {17, 1.2931869e-04},
       {18, 3.8308812e-05},
       {31, 3.0235114e-07}});
  const YarnScaling weighted{.factor = 40,
                             .original_length = 4096,
                             .beta_fast = 16,
                             .beta_slow = 2,
                             .mscale_all_dim = 0.707};
  check_frequencies({64, 1e4, weighted}, 1.085726399,
                    {{9, 7.4989416e-02},
                     {12, 3.1622779e-02},
                     {16, 5.6666667e-03},
                     {20, 4.2163703e-04},
                     {31, 3.3338035e-06}});
  const YarnScaling given{.factor = 4, .original_length = 4096, .magnitude = 1.5};
  CHECK(RopeFrequencies(64, 1e4, given).magnitude() == 1.5);
}

TEST_CASE("rope frequencies: LongRoPE changes its factors past the original length") {
  const std::vector<double> short_factors = {1, 1.1, 1.5, 2.5};
  const std::vector<double> long_factors = {1.05, 4, 20, 60};
  LongRopeScaling scaling{short_factors, long_factors, 32, 4096, 4096};
  check_frequencies({8, 1e4, scaling}, 1.190238071,
                    {{0, 1}, {1, 9.0909094e-02}, {2, 6.6666668e-03}, {3, 3.9999999e-04}});
  scaling.length = 4097;
  check_frequencies({8, 1e4, scaling}, 1.190238071,
                    {{0, 9.5238101e-01}, {1, 2.5e-02}, {2, 5.0000002e-04}, {3, 1.6666667e-05}});
  scaling.magnitude = 1.25;
  CHECK(RopeFrequencies(8, 1e4, scaling).magnitude() == 1.25);
}

TEST_CASE("rope frequencies: Llama 3") {
  check_frequencies({128, 5e5, Llama3Scaling{}}, 1,
                    {{0, 1},
                     {28, 3.2114461e-03},
                     {29, 2.1665706e-03},
                     {32, 5.2484602e-04},
                     {34, 1.7850779e-04},
                     {35, 9.5562122e-05},
                     {63, 3.0689259e-07}});
}

TEST_CASE("rope frequencies: bad settings are named") {
  const auto refused = [](std::string_view word, int rotary_dim, double base,
                          const RopeScaling& scaling) {
    check_error(ErrorCode::invalid_argument, {word},
                [&] { std::ignore = RopeFrequencies(rotary_dim, base, scaling); });
  };
  const std::vector<double> two = {1, 2};
  const std::vector<double> zeros = {0, 0};
  refused("rotary_dim", 7, 1e4, {});
  refused("rotary_dim", 514, 1e4, {});
  refused("base", 8, NAN, {});
  refused("factor", 8, 1e4, LinearScaling{0});
  refused("original_length", 8, 1e4, DynamicNtkScaling{.factor = 2, .length = 9});
  refused("length", 8, 1e4, DynamicNtkScaling{.factor = 2, .original_length = 9});
  refused("factor", 8, 1e4, YarnScaling{.factor = 0.5, .original_length = 9});
  refused("beta_fast", 8, 1e4, YarnScaling{.original_length = 9, .beta_fast = 0.5});
  refused("mscale", 8, 1e4, YarnScaling{.original_length = 9, .mscale = 2, .magnitude = 1});
  refused("short_factors", 8, 1e4, LongRopeScaling{two, two, 2, 9, 9});
  refused("long_factors", 4, 1e4, LongRopeScaling{two, zeros, 2, 9, 9});
  refused("high_freq_factor", 8, 1e4, Llama3Scaling{.high_freq_factor = 1});
  check_error(ErrorCode::invalid_argument, {"pair 1", "inf"},
              [] { std::ignore = RopeFrequencies(std::vector<double>{1, INFINITY}); });
  check_error(ErrorCode::invalid_argument, {"magnitude"},
              [&] { std::ignore = RopeFrequencies(two, 0); });
}

TEST_SUITE_END();

TEST_CASE("rope frequencies: sections give the angles of Qwen2-VL and Qwen3-VL") {
  const auto check = [](const RopeSections& sections, const std::vector<double>& cos_then_sin) {
    Workspace workspace(runtime());
    std::vector<double> units(16);
    std::fill_n(units.begin(), 8, 1);
    const Tensor q = workspace.filled(Dtype::f32, {1, 1, 16}, units);
    const Tensor positions = workspace.filled(Dtype::i64, {3, 1}, std::vector<double>{3, 7, 11});
    rope(runtime(), {.q = q, .positions = positions, .base = 100, .sections = sections});
    const std::vector<double> got = workspace.download(q).values();
    for (std::size_t i = 0; i < got.size(); ++i) CHECK(std::abs(got[i] - cos_then_sin[i]) < 3e-6);
  };
  check({.pairs = {2, 3, 3}},
        {-0.989992, -0.115966, -0.599437, 0.320257, 0.764842, 0.814705, 0.940108, 0.980929,
         0.141120, 0.993253, 0.800422, 0.947331, 0.644218, 0.579875, 0.340878, 0.194366});
  check({.pairs = {4, 2, 2}, .interleaved = true},
        {-0.989992, -0.700430, -0.943780, 0.861041, 0.764842, 0.814705, 0.995503, 0.998577,
         0.141120, -0.713721, -0.330575, 0.508536, 0.644218, 0.579875, 0.094726, 0.053323});
}

}  // namespace
}  // namespace nereid::test
