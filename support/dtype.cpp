#include "support/dtype.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "kernel_templates/hw/host/float16.h"
#include "support/fail.hpp"
#include "support/text.hpp"

namespace nereid {
namespace {

constexpr std::array<std::string_view, 8> names = {"f16", "bf16", "f32", "i32",
                                                   "i64", "e4m3", "i8",  "boolean"};

constexpr std::pair<std::string_view, Dtype> other_names[] = {
    {"float16", Dtype::f16},        {"fp16", Dtype::f16},      {"half", Dtype::f16},
    {"bfloat16", Dtype::bf16},      {"float32", Dtype::f32},   {"fp32", Dtype::f32},
    {"float", Dtype::f32},          {"int32", Dtype::i32},     {"int64", Dtype::i64},
    {"fp8", Dtype::e4m3},           {"fp8_e4m3", Dtype::e4m3}, {"fp8e4nv", Dtype::e4m3},
    {"float8_e4m3fn", Dtype::e4m3}, {"int8", Dtype::i8},       {"bool", Dtype::boolean}};

/// Calls `visit` with a value of the type that stores `dtype`.
template <class Visit>
auto with_type(Dtype dtype, Visit visit) {
  if (dtype == Dtype::f16) return visit(hw::f16{});
  if (dtype == Dtype::bf16) return visit(hw::bf16{});
  if (dtype == Dtype::f32) return visit(float{});
  if (dtype == Dtype::e4m3) return visit(hw::e4m3{});
  if (dtype == Dtype::i8) return visit(hw::i8{});
  if (dtype == Dtype::boolean) return visit(hw::boolean{});
  return dtype == Dtype::i32 ? visit(std::int32_t{}) : visit(std::int64_t{});
}

template <class T>
T from_double(double value) {
  if constexpr (std::is_same_v<T, hw::boolean>) {
    return value != 0 ? 1 : 0;
  } else if constexpr (std::is_integral_v<T>) {
    constexpr auto lowest = static_cast<double>(std::numeric_limits<T>::min());
    const double whole = std::rint(value);
    require(whole >= lowest && whole < -lowest, "{} does not fit a {}-bit integer", value,
            8 * sizeof(T));
    return static_cast<T>(whole);
  } else {
    return hw::host::narrow<T>(static_cast<float>(value));
  }
}

template <class T>
double to_double(T value) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<double>(value);
  } else {
    return hw::host::widen(value);
  }
}

}  // namespace

std::string_view name_of(Dtype dtype) { return names.at(static_cast<std::size_t>(dtype)); }

std::optional<Dtype> find_dtype(std::string_view name) {
  constexpr std::string_view module = "torch.";
  const std::string word =
      ascii_lower_case(std::string(name.substr(name.starts_with(module) ? module.size() : 0)));
  if (const auto* own = std::ranges::find(names, word); own != names.end())
    return static_cast<Dtype>(own - names.begin());
  for (const auto& [other, dtype] : other_names) {
    if (word == other) return dtype;
  }
  return std::nullopt;
}

Dtype parse_dtype(std::string_view name) {
  if (const auto dtype = find_dtype(name)) return *dtype;
  fail(ErrorCode::unsupported, "dtype '{}' is none of {}", name, fmt::join(names, ", "));
}

std::vector<std::byte> encode(Dtype dtype, std::span<const double> values) {
  std::vector<std::byte> bytes(values.size() * size_of(dtype));
  with_type(dtype, [&]<class T>(T element) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      element = from_double<T>(values[i]);
      std::memcpy(&bytes[i * sizeof(T)], &element, sizeof(T));
    }
  });
  return bytes;
}

void decode(Dtype dtype, const std::byte* first, std::ptrdiff_t stride, std::span<double> values) {
  with_type(dtype, [&]<class T>(T element) {
    for (std::ptrdiff_t i = 0; i < std::ssize(values); ++i) {
      std::memcpy(&element, first + i * stride * std::ptrdiff_t{sizeof(T)}, sizeof(T));
      values[i] = to_double(element);
    }
  });
}

double round_to(Dtype dtype, double value) {
  return with_type(dtype, [&]<class T>(T) { return to_double(from_double<T>(value)); });
}

double unit_in_last_place(Dtype dtype, double value) {
  const int least_exponent = dtype == Dtype::f16 ? -14 : -126;
  int fraction_bits = 23;
  if (dtype != Dtype::f32) fraction_bits = dtype == Dtype::f16 ? 10 : 7;
  return std::ldexp(1.0, std::max(std::ilogb(value), least_exponent) - fraction_bits);
}

}  // namespace nereid
