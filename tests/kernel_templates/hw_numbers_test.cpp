// Conversions and special functions, against IEEE 754's definitions and PTX's error bounds.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <vector>

#include "tests/harness/chips.hpp"
#include "tests/kernel_templates/probe.hpp"
#include "tests/kernels/numbers.h"

namespace nereid::test {
namespace {

using hw::u32;

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

/// A 16-bit float format.
struct Format {
  int fraction_bits;

  [[nodiscard]] u32 infinity_bits() const { return 0x7fffU >> fraction_bits << fraction_bits; }
  [[nodiscard]] bool is_nan(u32 bits) const { return (bits & 0x7fff) > infinity_bits(); }
  [[nodiscard]] bool is_finite(u32 bits) const { return (bits & 0x7fff) < infinity_bits(); }

  /// Takes the largest exponent for an ordinary one, as rounding does.
  [[nodiscard]] double unbounded_value(u32 bits) const {
    const int bias = (1 << (14 - fraction_bits)) - 1;
    const int exponent = static_cast<int>((bits & 0x7fff) >> fraction_bits);
    const u32 significand = bits % (1U << fraction_bits) + (exponent == 0 ? 0 : 1 << fraction_bits);
    const double magnitude = std::ldexp(significand, std::max(exponent, 1) - bias - fraction_bits);
    return bits < 0x8000 ? magnitude : -magnitude;
  }

  [[nodiscard]] float value(u32 bits) const {
    if (is_finite(bits)) return static_cast<float>(unbounded_value(bits));
    if (is_nan(bits)) return not_a_number;
    return bits < 0x8000 ? infinity : -infinity;
  }
};

bool same(float a, float b) {
  return std::bit_cast<u32>(a) == std::bit_cast<u32>(b) || (std::isnan(a) && std::isnan(b));
}

struct Rounding {
  float wide;
  u32 narrow;
};

/// Every value, the tie between it and the next, and the floats on both sides of that tie.
std::vector<Rounding> roundings(const Format& format) {
  std::vector<Rounding> cases;
  for (u32 bits = 0; bits < ConversionData::patterns; ++bits) {
    cases.push_back({format.value(bits), bits});
    if (!format.is_finite(bits)) continue;
    const auto tie =
        static_cast<float>((format.unbounded_value(bits) + format.unbounded_value(bits + 1)) / 2);
    cases.push_back({std::nextafter(tie, 0.0F), bits});
    cases.push_back({tie, bits + bits % 2});
    cases.push_back({std::nextafter(tie, tie * infinity), bits + 1});
  }
  cases.push_back({std::numeric_limits<float>::max(), format.infinity_bits()});
  cases.push_back({-std::numeric_limits<float>::denorm_min(), 0x8000});
  cases.push_back({std::bit_cast<float>(0x7f800001), 0x7fff});  // Truncation would give infinity.
  return cases;
}

TEST_CASE("hw: every 16-bit value upcasts exactly, and narrowing rounds ties to even") {
  for (const bool is_bf16 : {false, true}) {
    CAPTURE(is_bf16);
    const Format format{is_bf16 ? 7 : 10};
    const std::vector<Rounding> cases = roundings(format);
    const auto data = std::make_unique<ConversionData>();
    data->is_bf16 = is_bf16;
    for (std::size_t i = 0; i < cases.size(); ++i) data->wide[i] = cases[i].wide;
    run_probe({"numbers.cuh", "conversions", 256}, *data);

    for (u32 bits = 0; bits < ConversionData::patterns; ++bits) {
      REQUIRE_MESSAGE(same(data->upcast[bits], format.value(bits)), "pattern ", bits);
      REQUIRE_MESSAGE(same(data->unpacked[bits], format.value(bits)), "pattern ", bits);
    }
    for (std::size_t i = 0; i < cases.size(); ++i) {
      const auto is_right = [&](u32 bits) {
        return format.is_nan(cases[i].narrow) ? format.is_nan(bits) : bits == cases[i].narrow;
      };
      CAPTURE(cases[i].wide);
      REQUIRE(is_right(data->narrowed[i]));
      REQUIRE(is_right((data->packed[i / 2] >> (i % 2 * 16)) & 0xffff));
    }
  }
}

/// It has no infinity, and one NaN for each sign.
float e4m3_value(u32 bits) {
  if (bits % 128 == 127) return not_a_number;
  const int exponent = static_cast<int>(bits % 128 / 8);
  const auto significand = static_cast<float>(bits % 8 + (exponent == 0 ? 0 : 8));
  return std::ldexp(bits < 128 ? significand : -significand, std::max(exponent, 1) - 10);
}

TEST_CASE("hw: every e4m3 and i8 value upcasts exactly, and bytes go where a selector says") {
  ByteData data{};
  for (u32 i = 0; i < 256; ++i) data.of[i].selector = (i * 0x9e37) & 0x7777;
  SUBCASE("on the suite's device") { run_probe({"numbers.cuh", "bytes", 256}, data); }
  SUBCASE("as a chip with no instruction for e4m3") {
    Runtime ampere(acting_as("sm_80"));
    run_probe({"numbers.cuh", "bytes", 256}, data, ampere);
  }
  CHECK(data.of[0x7e].upcast == 448);
  for (u32 i = 0; i < 256; ++i) {
    CAPTURE(i);
    const ByteData::Thread& got = data.of[i];
    CHECK(same(got.upcast, e4m3_value(i)));
    CHECK(same(got.pair[0], e4m3_value(i)));
    CHECK(same(got.pair[1], e4m3_value(255 - i)));
    CHECK(same(got.quad[0], e4m3_value(i)));
    CHECK(same(got.quad[1], e4m3_value(255 - i)));
    CHECK(got.integers[0] == static_cast<hw::i8>(i));
    CHECK(got.integers[1] == static_cast<hw::i8>(255 - i));
    CHECK(got.bf16_integers[0] == got.integers[0]);
    CHECK(got.bf16_integers[1] == got.integers[1]);
    for (u32 byte = 0; byte < 4; ++byte) {
      CHECK((got.permuted >> (8 * byte)) % 256 == 0xa0 + (got.selector >> (4 * byte)) % 16);
    }
  }
}

QuantisingData quantise(const std::vector<Rounding>& cases) {
  QuantisingData data{};
  REQUIRE(cases.size() <= QuantisingData::count);
  std::ranges::transform(cases, data.wide, &Rounding::wide);
  run_probe({"numbers.cuh", "quantising", 256}, data);
  return data;
}

TEST_CASE("hw: rounding to e4m3 takes ties to even and saturates, in hardware and in software") {
  std::vector<Rounding> cases = {{448, 0x7e},        {-448, 0xfe},        {465, 0x7e},
                                 {-1e30F, 0xfe},     {infinity, 0x7e},    {-infinity, 0xfe},
                                 {-0x1p-140F, 0x80}, {not_a_number, 0x7f}};
  for (u32 bits = 0; bits < 256; ++bits) {
    if (bits % 128 >= 0x7e) continue;
    const float tie = (e4m3_value(bits) + e4m3_value(bits + 1)) / 2;
    cases.insert(cases.end(), {{e4m3_value(bits), bits},
                               {std::nextafter(tie, 0.0F), bits},
                               {tie, bits + bits % 2},
                               {std::nextafter(tie, 2 * tie), bits + 1}});
  }
  const QuantisingData data = quantise(cases);
  for (std::size_t i = 0; i < cases.size(); ++i) {
    CAPTURE(cases[i].wide);
    CHECK(data.e4m3[i] == cases[i].narrow);
    CHECK(data.e4m3_in_software[i] == cases[i].narrow);
  }
}

TEST_CASE("hw: rounding to i8 takes ties to even and saturates") {
  std::vector<Rounding> cases = {{127.5F, 0x7f},   {-128.75F, 0x80},  {1e30F, 0x7f},
                                 {infinity, 0x7f}, {-infinity, 0x80}, {not_a_number, 0}};
  for (int value = -128; value < 127; ++value) {
    const float tie = static_cast<float>(value) + 0.5F;
    const auto bits = static_cast<u32>(value);
    cases.insert(cases.end(), {{static_cast<float>(value), bits},
                               {std::nextafter(tie, -infinity), bits},
                               {tie, bits + bits % 2},
                               {std::nextafter(tie, infinity), bits + 1}});
  }
  const QuantisingData data = quantise(cases);
  for (std::size_t i = 0; i < cases.size(); ++i) {
    CAPTURE(cases[i].wide);
    CHECK(data.i8[i] == static_cast<hw::i8>(cases[i].narrow));
  }
}

using Point = FunctionData::Point;

std::vector<Point> evaluate(const std::vector<std::array<float, 3>>& arguments) {
  FunctionData data{};
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    data.at[i].x = arguments[i][0];
    data.at[i].y = arguments[i][1];
    data.at[i].z = arguments[i][2];
  }
  run_probe({"numbers.cuh", "functions", 32, FunctionData::count / 32}, data);
  return {data.at, data.at + arguments.size()};
}

TEST_CASE("hw: special functions keep to their error bounds") {
  constexpr double bound = 0x1p-20;
  std::vector<std::array<float, 3>> arguments;
  for (int step = -255; step < 256; step += 2) {
    for (const double reach : {std::numbers::pi, 120.0}) {
      const auto x = static_cast<float>(reach * step / 255);
      arguments.push_back({x, 0.7F, -x * 0.7F});  // A fused product leaves its rounding error.
    }
  }
  for (const Point& at : evaluate(arguments)) {
    const double x = at.x;
    CAPTURE(x);
    CHECK(std::abs(at.exp2 / std::exp2(x) - 1) <= bound);
    CHECK(std::abs(at.reciprocal * x - 1) <= bound);
    CHECK(std::abs(at.rsqrt * std::sqrt(std::abs(x)) - 1) <= bound);
    if (x > 0) {
      CHECK(std::abs(at.log2 - std::log2(x)) <= bound * std::max(1.0, std::abs(std::log2(x))));
    }
    if (std::abs(x) < std::numbers::pi) {
      CHECK(std::abs(at.sin - std::sin(x)) <= bound);
      CHECK(std::abs(at.cos - std::cos(x)) <= bound);
    }
    CHECK(std::abs(at.tanh / std::tanh(x) - 1) <= 0x1p-11);
    CHECK(at.fma == static_cast<float>(x * at.y + at.z));
    CHECK(at.rotated[0] == std::fma(at.x, at.y, -at.z * 0.3F));
    CHECK(at.rotated[1] == std::fma(at.z, at.y, at.x * 0.3F));
    CHECK(at.fmax == std::max(at.x, at.y));
    CHECK(at.fabs == std::abs(at.x));
    CHECK(at.floor == std::floor(at.x));
    CHECK(at.next_pattern == std::nextafter(at.x, at.x * infinity));
  }
}

TEST_CASE("hw: special functions take the edge values that a softmax gives them") {
  const auto at = [](float x, float y = 0) { return evaluate({{x, y, 0}})[0]; };
  CHECK(at(1.5F, -3.4e38F).finite_pair == 0xff7f3fc0);
  CHECK(at(-infinity).exp2 == 0);
  CHECK(at(0).exp2 == 1);
  CHECK(at(-130).exp2 == 0);
  CHECK(at(130).exp2 == infinity);
  CHECK(at(0).log2 == -infinity);
  CHECK(at(0x1p-130F).log2 == -infinity);
  CHECK(std::isnan(at(-1).log2));
  CHECK(at(0).reciprocal == infinity);
  CHECK(at(-0x1p-127F).reciprocal == -infinity);
  CHECK(at(infinity).reciprocal == 0);
  CHECK(at(not_a_number, -3).fmax == -3);
  CHECK(at(-3, not_a_number).fmax == -3);
  CHECK(at(-infinity, -infinity).fmax == -infinity);
}

}  // namespace
}  // namespace nereid::test
