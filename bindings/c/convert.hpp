// The conversions that several operations share. `name` is for the error's text.
#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <type_traits>

#include "bindings/c/boundary.hpp"
#include "bindings/c/handles.hpp"
#include "nereid/rope.hpp"

namespace nereid::c {

template <class T>
T or_default(std::type_identity_t<T> value, T usual) {
  return value != 0 ? value : usual;
}

inline std::optional<double> unless_zero(double value) {
  return value != 0 ? std::optional(value) : std::nullopt;
}

inline std::optional<double> unless_null(const double* value) {
  return value != nullptr ? std::optional(*value) : std::nullopt;
}

inline Pairing pairing_of(bool interleaved) {
  return interleaved ? Pairing::interleaved : Pairing::half_split;
}

/// What an optional handle holds.
template <class Handle>
const auto* value_of(const Handle* handle) {
  return handle != nullptr ? &handle->value : nullptr;
}

inline Runtime& runtime_of(nereid_runtime* runtime) { return *given("runtime", runtime).value; }

[[nodiscard]] Dtype dtype_of(std::string_view name, nereid_dtype dtype);
[[nodiscard]] Tensor tensor_of(std::string_view name, const nereid_tensor& tensor);
[[nodiscard]] nereid_tensor view_of(const Tensor& dense);
[[nodiscard]] Limits limits_of(const nereid_limits* limits);

/// Where a `Scoring` keeps its function's tensors.
using FunctionTensors = std::array<Tensor, 4>;

[[nodiscard]] Scoring scoring_of(const nereid_scoring* scoring, FunctionTensors& tensors);
[[nodiscard]] RopeShape shape_of(const nereid_rope_shape& shape);
[[nodiscard]] PagedShape shape_of(const nereid_paged_shape& shape, FunctionTensors& tensors);

}  // namespace nereid::c
