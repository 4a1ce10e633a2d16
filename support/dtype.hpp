// Dtypes on the host: their names, and their values as doubles.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include <fmt/format.h>

#include "nereid/tensor.hpp"

namespace nereid {

/// By Nereid's name, or by that of torch, Triton or vLLM, in any case.
[[nodiscard]] std::optional<Dtype> find_dtype(std::string_view name);
/// The same, or an error that lists Nereid's names.
[[nodiscard]] Dtype parse_dtype(std::string_view name);

[[nodiscard]] std::vector<std::byte> encode(Dtype dtype, std::span<const double> values);
/// Reads `values.size()` elements that lie `stride` elements apart.
void decode(Dtype dtype, const std::byte* first, std::ptrdiff_t stride, std::span<double> values);

/// The nearest value of a floating-point dtype.
[[nodiscard]] double round_to(Dtype dtype, double value);
/// The gap between a floating-point dtype's values at this magnitude.
[[nodiscard]] double unit_in_last_place(Dtype dtype, double value);

}  // namespace nereid

template <>
struct fmt::formatter<nereid::Dtype> : formatter<std::string_view> {
  auto format(nereid::Dtype dtype, format_context& context) const {
    return formatter<std::string_view>::format(nereid::name_of(dtype), context);
  }
};
