#include "autotune/agreement.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "support/dtype.hpp"

namespace nereid::autotune {
namespace {

/// Room for sums that are taken in another order. Integers have none.
std::optional<double> usual_tolerance(Dtype dtype) {
  if (dtype == Dtype::f32) return 1e-3;
  if (dtype == Dtype::f16) return 4e-3;
  if (dtype == Dtype::bf16) return 3e-2;
  if (dtype == Dtype::e4m3) return 0.125;
  return std::nullopt;
}

/// A sum that cancels keeps the error of its terms, which are about as large as the sums near it.
/// With a mean, one huge value, as of a mask, would excuse any error.
double median_magnitude(std::vector<double> values) {
  std::erase_if(values, [](double value) { return !std::isnormal(value); });
  if (values.empty()) return 0;
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::ranges::nth_element(values, middle, {}, [](double value) { return std::abs(value); });
  return std::abs(*middle);
}

bool is_close(double wanted, double got, double tolerance, double usual) {
  if (wanted == got || (std::isnan(wanted) && std::isnan(got))) return true;
  return std::isfinite(wanted) && std::abs(got - wanted) <= tolerance * (std::abs(wanted) + usual);
}

}  // namespace

std::string disagreement(Dtype dtype, std::span<const std::byte> wanted,
                         std::span<const std::byte> got, std::optional<double> tolerance) {
  constexpr std::size_t chunk = 4096;
  const std::size_t width = size_of(dtype);
  const std::size_t total = wanted.size() / width;
  const auto differ = [&](std::size_t first, std::size_t count) {
    return std::memcmp(&wanted[first * width], &got[first * width], count * width) != 0;
  };
  const std::optional<double> of_dtype = usual_tolerance(dtype);
  for (std::size_t first = 0; first < total; first += chunk) {
    const std::size_t count = std::min(chunk, total - first);
    if (!differ(first, count)) continue;
    std::vector<double> right(count);
    std::vector<double> seen(count);
    decode(dtype, &wanted[first * width], 1, right);
    decode(dtype, &got[first * width], 1, seen);
    const double usual = median_magnitude(right);
    for (std::size_t at = 0; at < count; ++at) {
      if (of_dtype ? !is_close(right[at], seen[at], tolerance.value_or(*of_dtype), usual)
                   : differ(first + at, 1)) {
        return fmt::format("element {} is {}, not {}", first + at, seen[at], right[at]);
      }
    }
  }
  return "";
}

}  // namespace nereid::autotune
